# SPDX-License-Identifier: Apache-2.0
"""The GPU kernels' own sources, on the CPU executor with 32 and 64 lanes, against fp64."""

import pytest

from helpers import by_variant, measure, plugin

ROWS = (
    "softmax",
    "log_softmax",
    "layer_norm",
    "rms_norm",
    "add_rms_norm",
    "gated_rms_norm",
    "cross_entropy",
)
ELEMENTWISE = ("gelu", "silu", "geglu", "swiglu")
PRODUCTS = ("addmm", "bmm", "linear_act", "linear_swiglu", "grouped_mm", "scaled_mm")
# Below a warp, on either side of one of each size, an odd count of warps, and a whole block.
SHAPES = "41x5,37x33,70x256,19x520,23x1031,9x1536,7x8192"
LAYOUTS = ("--layout", "contiguous,transposed,padded,offset,expanded")


@pytest.fixture(params=[32, 64])
def lanes(request):
    return request.param


def emulate(lanes, variants, *args, status=0):
    names = ",".join(f"{variant}_{lanes}" for variant in variants.split(","))
    options = ("--platform", "cpu", "--threads", "1", *plugin(f"emulated_{lanes}"))
    return measure(*args, *options, "--variant", names, command="verify", status=status)


def kernels_that_pass(*args):
    results = emulate(*args)["results"]
    assert {result["status"] for result in results} == {"ok"}
    return {result["kernel"] for result in results}


def test_row_kernels(lanes):
    kernels = kernels_that_pass(lanes, "optimized", *ROWS, "--shape", SHAPES)
    assert {"rows_in_registers", "rows_staged"} <= kernels


def test_row_baselines(lanes):
    assert "block_per_row" in kernels_that_pass(lanes, "baseline", *ROWS, "--shape", "5x33,3x290")


def test_rows_too_wide_for_a_block(lanes):
    case = ("--shape", "13x70001", "--dtype", "bf16")
    kernels = kernels_that_pass(lanes, "optimized", "softmax", "layer_norm", "cross_entropy", *case)
    assert "rows_streamed" in kernels
    assert not any("cluster" in kernel for kernel in kernels)


def test_rows_along_an_inner_dimension(lanes):
    case = ("--shape", "3x70x5,2x9x130", "--param", "dim=1")
    kernels = kernels_that_pass(lanes, "baseline,optimized", "softmax", "log_softmax", *case)
    assert kernels == {"block_per_row", "rows_strided"}


def test_misaligned_rows(lanes):
    case = ("--shape", "11x264,11x1031", "--layout", "offset")
    assert "rows_staged" in kernels_that_pass(lanes, "optimized", *ROWS, *case)


@pytest.mark.parametrize(("op", "shape"), [("layer_norm", "257x4097"), ("cross_entropy", "8200x9")])
def test_cases_large_enough_for_a_path_of_their_own(lanes, op, shape):
    case = ("--shape", shape, "--dtype", "bf16", "--pass", "forward")
    assert kernels_that_pass(lanes, "optimized", op, *case) == {"rows_in_registers"}


def test_elementwise_kernels(lanes):
    case = ("--shape", "9x256,5x1031", *LAYOUTS)
    assert kernels_that_pass(lanes, "baseline,optimized", *ELEMENTWISE, *case) == {
        "thread_per_element",
        "elementwise_packed",
        "elementwise_packed_rows",
        "elementwise_strided",
    }


def test_the_other_kernels(lanes):
    ropes = kernels_that_pass(lanes, "baseline,optimized", "rope", "--shape", "2x5x3x128,1x7x2x6")
    assert ropes == {"thread_per_element", "pairs_packed", "pairs_strided"}
    steps = kernels_that_pass(lanes, "baseline,optimized", "adamw", "--shape", "7,3x1031")
    assert steps == {"block_per_row", "multi_tensor_packed"}
    losses = kernels_that_pass(lanes, "optimized", "linear_cross_entropy", "--shape", "9x1031")
    assert losses == {"at::mm+rows", "at::mm+rows_in_place"}


def test_products(lanes):
    case = ("--shape", "3x5x7,2x67x131x19", "--pass", "forward", "--dtype", "f32,bf16")
    kernels = kernels_that_pass(lanes, "baseline,optimized", *PRODUCTS, *case)
    assert kernels == {"thread_per_element", "fma_64x64", "fma_64x64_blocked_sum"}
    large = ("--shape", "127x633x9", "--pass", "forward", "--dtype", "f32")
    assert kernels_that_pass(lanes, "optimized", "addmm", *large) == {"fma_128x128"}


def test_attention(lanes):
    def kernels(op, shape, *options):
        params = [word for option in options for word in ("--param", option)]
        case = ("--shape", shape, "--dtype", "bf16", "--param", "group=2", *params)
        return kernels_that_pass(lanes, "baseline,optimized", op, *case) - {"thread_per_element"}

    wide = ("head=19", "value_head=133", "mask=bias", "causal=bottom_right", "dropout_pct=20")
    assert kernels("scaled_dot_product_attention", "1x2x70x37", *wide) == {"flash_fma"}
    assert kernels("varlen_attention", "3x2x70x50", "head=16", "window=20") == {"flash_fma"}
    assert kernels("paged_decode_attention", "2x4x77", "head=24") == {"split_kv_fma"}
    logits = ("head=16", "softcap=2", "sinks=yes")
    assert kernels("scaled_dot_product_attention", "1x2x40x37", *logits) == {"flash_fma"}
    assert kernels("paged_decode_attention", "2x2x77", "queries=3", *logits) == {"split_kv_fma"}


def test_linear_attention(lanes):
    def kernels(ops, shape, *options):
        params = [word for option in ("sequences=2", *options) for word in ("--param", option)]
        case = ("--shape", shape, "--dtype", "bf16", *params)
        return kernels_that_pass(lanes, "baseline,optimized", *ops.split(), *case)

    odd = ("state=yes", "group=2", "value_head=21")
    fused = (*odd, "l2norm=yes", "fused_gate=softplus")
    both = {"token_by_token", "chunks_fma"}
    assert kernels("chunk_kda", "1x30x1x19", *fused) == both
    assert (
        kernels("chunk_gated_delta_product chunk_rwkv6 chunk_rwkv7", "1x20x1x8", "state=yes")
        == both
    )
    assert "state_in_registers" in kernels("fused_recurrent_kda", "1x5x1x70", *fused)
    assert "state_in_registers" in kernels("fused_recurrent_rwkv7", "1x5x2x8")
    assert "columns_in_registers" in kernels("solve_tril", "1x40x3x16,1x50x1x32,1x150x1x64")


@pytest.mark.parametrize(
    ("dtype", "keys", "decay"), [("bf16", "random", "weak"), ("f16", "repeated", "0")]
)
def test_linear_attention_with_the_rounding_of_tensor_cores(dtype, keys, decay):
    case = ("--shape", "1x64x2x32", "--dtype", dtype)
    options = ("--param", f"keys={keys}", "--param", f"decay={decay}")
    ops = ("chunk_kda", "chunk_dplr_delta_rule", "chunk_rwkv6")
    assert kernels_that_pass(32, "rounded", *ops, *case, *options) == {"rounded"}


@pytest.mark.slow
def test_a_sequence_that_is_cut_into_segments(lanes):
    case = ("--shape", "1x2570x1x20", "--dtype", "f32", "--param", "value_head=2")
    options = ("--param", "state=yes", "--param", "decay=0")
    assert kernels_that_pass(lanes, "optimized", "chunk_rwkv6", *case, *options) == {"chunks_fma"}


def test_the_expert_layer(lanes):
    case = ("--shape", "3x8x8,300x16x19,5x24x1064", "--dtype", "bf16", "--param", "top_k=4")
    assert kernels_that_pass(lanes, "optimized", "moe", *case) == {"sorted_grouped_gemms"}


def test_the_convolution(lanes):
    case = ("--shape", "2x37x40,3x1x19", "--dtype", "f32,bf16", "--param", "state=yes")
    options = ("--param", "sequences=0,5", "--param", "width=2,4")
    kernels = kernels_that_pass(lanes, "baseline,optimized", "causal_conv1d", *case, *options)
    assert {"sliding_window", "sliding_window_packed"} <= kernels


def test_the_quantizers(lanes):
    ops = ("quantize_fp8", "rms_norm_quantize_fp8", "swiglu_quantize_fp8")
    case = ("--shape", "9x264,5x131", "--dtype", "f32,bf16")
    kernels = kernels_that_pass(lanes, "baseline,optimized", *ops, *case)
    assert {"blocks_in_registers", "blocks_in_registers_packed"} <= kernels
    square = ("--shape", "130x136", "--dtype", "bf16", "--param", "block_rows=128")
    assert kernels_that_pass(lanes, "optimized", ops[0], *square) == {"blocks_in_registers_packed"}


def test_rwkv7s_mixing(lanes):
    case = ("--shape", "2x3x40,1x5x19", "--dtype", "bf16")
    assert kernels_that_pass(lanes, "baseline,optimized", "fused_addcmul_rwkv7", *case)


@pytest.mark.slow
@pytest.mark.parametrize("op", [*ROWS, *ELEMENTWISE, "rope", "adamw", "linear_cross_entropy"])
def test_every_small_edge_case(lanes, op):
    """Emulation takes minutes for a standard case, and for a row baseline's 70000 blocks."""
    variants = "optimized" if op in (*ROWS, "linear_cross_entropy") else "baseline,optimized"
    assert kernels_that_pass(lanes, variants, op, "--cases", "small")


@pytest.mark.slow
def test_the_baselines_of_rows_in_every_layout(lanes):
    assert kernels_that_pass(lanes, "baseline", *ROWS, "--shape", "3x290", *LAYOUTS)


def planted(lanes, variants, status):
    case = ("softmax", "--shape", "4x300", "--dtype", "f32", "--pass", "forward")
    run = emulate(lanes, f"faultless,{variants}", *case, status=status)
    results = {name.removesuffix(f"_{lanes}"): result for name, result in by_variant(run).items()}
    assert results.pop("faultless")["status"] == "ok"
    assert run["environment"]["platform"] == "cpu"  # never a card's name
    return results


def test_a_32_lane_assumption_passes_with_32_lanes_and_is_caught_with_64():
    results = planted(32, "counts32,masks32", status=0)
    assert [result["status"] for result in results.values()] == ["ok", "ok"]
    results = planted(64, "counts32,masks32", status=1)
    assert results["counts32"]["status"] == "wrong"
    assert "not in the mask" in results["masks32"]["reason"]


def test_faults_of_synchronization_are_caught(lanes):
    results = planted(lanes, "no_barrier,diverges", status=1)
    assert results["no_barrier"]["status"] == "wrong"
    assert "never joins" in results["diverges"]["reason"]

# SPDX-License-Identifier: Apache-2.0
"""Kernels against fp64, through `flbench verify`, on every standard and edge case."""

import random

import pytest
import torch

from helpers import PREFIX, execute, measure, operator_names, slow

ISA_NAMES = {"DEFAULT": "portable", "AVX2": "avx2", "AVX512": "avx512"}
OPERATORS = len(operator_names())
FORWARD_ONLY = 17


def verify(*args, **options):
    run = measure(*args, command="verify", **options)
    assert {result["status"] for result in run["results"]} == {"ok"}
    return run


@pytest.mark.parametrize(
    ("dtypes", "variants"),
    [
        pytest.param("f32", "optimized", marks=pytest.mark.first),
        pytest.param("f32", "baseline", marks=pytest.mark.slow),
        pytest.param("bf16", "baseline,optimized", marks=pytest.mark.slow),
        pytest.param("f16", "baseline,optimized", marks=pytest.mark.slow),
    ],
)
def test_every_case_on_the_cpu(dtypes, variants):
    results = verify("--platform", "cpu", "--dtype", dtypes, "--variant", variants)["results"]
    kinds = {
        (r["benchmark"], r["variant"], r["params"]["dtype"], r["params"]["pass"]) for r in results
    }
    each = len(dtypes.split(",")) * len(variants.split(","))
    assert len(kinds) == (2 * OPERATORS - FORWARD_ONLY) * each


def test_16_bit_types_at_a_few_shapes():
    run = verify("--platform", "cpu", "--dtype", "f16,bf16", "--shape", "0x8,37x33,67x1031")
    assert {result["benchmark"] for result in run["results"]} == set(operator_names())


@pytest.mark.parametrize("isa", [*slow("DEFAULT"), "AVX2"])
@pytest.mark.parametrize(
    "cases",
    [
        "--shape 0x8,37x33,67x1031",
        *slow("--dtype f32", "--dtype f16,bf16"),
    ],
)
def test_lesser_instruction_sets(isa, cases):
    best = verify("gelu", "--platform", "cpu", "--shape", "1")["environment"]["cpu_capability"]
    order = list(ISA_NAMES)
    if best not in order or order.index(isa) >= order.index(best):
        pytest.skip(f"this CPU's best is {best}")
    env = {"ATEN_CPU_CAPABILITY": isa.lower()}
    run = verify("--platform", "cpu", "--variant", "optimized", *cases.split(), env=env)
    names = {result["kernel"] for result in run["results"] if "at::mm" not in result["kernel"]}
    names -= {"two_products", "sorted_grouped_gemms"}  # made of other kernels
    assert {name.split("_")[-1] for name in names} == {ISA_NAMES[isa], "empty"}


def test_norms_with_f32_parameters(platform):
    norms = ("layer_norm", "rms_norm", "add_rms_norm", "gated_rms_norm")
    shapes = "0x8,37x33,5x1152,700x520,2x20000" + ",9000x4096" * (platform == "cuda")
    case = ("--platform", platform, "--shape", shapes, "--dtype", "f16,bf16")
    results = verify(*norms, *case, "--param", "parameters=f32")["results"]
    assert len(results) == len(norms) * len(shapes.split(",")) * 2 * 2 * 2


def test_long_rows_of_one_value():
    """Their roundings do not cancel."""
    case = ("--shape", "40x2987,40x23839", "--layout", "expanded", "--dtype", "f32")
    ops = ("layer_norm", "log_softmax")
    assert len(verify(*ops, *case, "--platform", "cpu", "--variant", "optimized")["results"]) == 8


@pytest.mark.parametrize("shape", ["67x1031", *slow("3x50257")])
def test_pytorch_meets_our_tolerances(platform, shape):
    run = verify("--platform", platform, "--variant", "stock", "--shape", shape)
    assert all(result["metrics"]["accuracy.tolerance_used_pct"] > 0 for result in run["results"])


@pytest.mark.gpu
@pytest.mark.parametrize("op", ["mm", "linear_act", "linear_swiglu", "grouped_mm", "scaled_mm"])
def test_every_configuration_of_a_gemm(op):
    tiles = ["2x128x256", "128x256", "2x128x128", "128x128", "128x64", "repack", "mma", "few_rows"]
    cut = ["stream_k", "swapped_stream_k", "few64", "few64_split2", "few64_split4", "few128"]
    variants = ",".join(f"optimized@{name}" for name in [*tiles, *cut, "few128_split4"])
    case = ("--platform", "cuda", "--pass", "forward", "--dtype", "bf16", "--variant", variants)
    results = measure(op, *case, command="verify")["results"]
    assert {result["status"] for result in results} == {"ok", "skipped"}


@pytest.mark.gpu
def test_every_configuration_of_the_row_kernels():
    ops = ("softmax", "log_softmax", "layer_norm", "rms_norm", "add_rms_norm", "cross_entropy")
    variants = "optimized@small,optimized@medium,optimized@large"
    assert verify(*ops, "--platform", "cuda", "--dtype", "bf16", "--variant", variants)["results"]


@pytest.mark.gpu
def test_every_configuration_of_linear_attention():
    ops = ("chunk_kda", "chunk_gated_delta_product", "chunk_rwkv6", "chunk_rwkv7")
    shapes = ("--shape", "2x21x2x16,3x150x24x128,1x50x3x200", "--param", "state=yes")
    case = (*shapes, "--platform", "cuda", "--dtype", "f16,bf16")
    results = verify(*ops, *case, "--variant", "optimized@mma")["results"]
    assert {result["kernel"] for result in results} == {"chunks_mma", "fused_mma"}
    assert verify(ops[1], *case, "--pass", "forward", "--variant", "optimized@packets")["results"]


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["optimized@chunk16", "optimized@chunk64"])
@pytest.mark.parametrize("keys", ["random", "repeated"])
def test_both_chunk_sizes_of_the_gated_delta_rule(variant, keys):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("no Hopper card")
    # One step, a partial chunk, more heads than SMs, and segments in both widths.
    shapes = "3x1x2x8,2x70x2x72,3x150x24x128,1x4200x1x128,1x5000x1x40"
    options = ("state=yes", "group=2", "value_head=136", "l2norm=yes", f"keys={keys}")
    case = (
        "--platform",
        "cuda",
        "--shape",
        shapes,
        *(word for option in options for word in ("--param", option)),
    )
    run = verify("chunk_gated_delta_rule", *case, "--dtype", "f16,bf16", "--variant", variant)
    assert len(run["results"]) == 20


def test_the_hopper_layer():
    """Without such a card, only what the host computes."""
    program = PREFIX / "bin/flbench_hopper_tests"
    if not program.exists():
        pytest.skip("no nvcc")
    done = execute(program, timeout=60)
    assert done.returncode == 0, done.stdout


@pytest.mark.gpu
def test_offsets_past_32_bits():
    shape = f"{2**23 + 16}x256"
    case = ("--shape", shape, "--dtype", "bf16", "--pass", "forward")
    names = ("gelu", "softmax", "layer_norm", "cross_entropy", "rope")
    assert len(verify(*names, "--platform", "cuda", *case)["results"]) == 2 * len(names)


@pytest.mark.slow
@pytest.mark.parametrize("op", operator_names())
def test_random_shapes_in_every_layout(platform, op):
    """Each layout has its own shapes and one dtype, since their whole product takes hours."""
    draw = random.Random(op)
    layouts = ["contiguous", "transposed", "strided", "padded", "offset", "expanded"]
    dtypes = draw.sample(["f32", "f16", "bf16"], 6, counts=[2, 2, 2])
    for layout, dtype in zip(layouts, dtypes, strict=True):
        shapes = {f"{draw.randint(1, 40)}x{int(2 ** draw.uniform(0, 16))}" for _ in range(5)}
        case = ("--shape", ",".join(sorted(shapes)), "--layout", layout, "--dtype", dtype)
        flags = ("--platform", platform, "--seed", draw.randrange(1000))
        results = measure(op, *case, *flags, command="verify")["results"]
        assert len(results) >= 2 * len(shapes)
        for r in results:
            # Some GPU kernels take 16-bit inputs, or aligned ones, alone.
            may_decline = platform == "cuda" and r["variant"] == "optimized"
            assert r["status"] == "ok" or (may_decline and r["status"] == "skipped"), r

# SPDX-License-Identifier: Apache-2.0
"""Dense attention through flbench.ops and autograd. test_kernels.py has every case."""

import math

import attention_checks
import pytest
import torch
import torch.nn.functional as F
from attention_checks import LIMITS, assert_alike, offsets, plainly, with_gradients

import flbench
from flbench import ops
from helpers import flbench as command
from helpers import measure, python
from operator_calls import DTYPES, OURS

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts", "our_kernels")

attend = ops.scaled_dot_product_attention
ALL = [*OURS, "stock"]
new = pytest.fixture(attention_checks.tensor_maker, name="new")


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "scale": 0.3},
        {"is_causal": True, "align": "bottom_right"},
        {"window_size": (9, 2), "scale": -0.1},
        {"window_size": (0, -1), "align": "bottom_right"},
    ],
    ids=str,
)
def test_each_band_with_grouped_heads_of_two_widths(new, variant, dtype, options):
    sizes = [(70, 4, 48), (150, 2, 48), (150, 2, 32)]
    assert_alike(
        lambda *qkv: attend(*qkv, enable_gqa=True, variant=variant, **options),
        lambda *qkv: plainly(*qkv, **options)[0],
        [new(2, *size, dtype=dtype).transpose(1, 2) for size in sizes],
    )


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("shape", [(40, 50), (2, 1, 1, 50), (3, 40, 50)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_bias_that_broadcasts_has_its_gradient(new, variant, shape, dtype):
    assert_alike(
        lambda *args: attend(*args, is_causal=True, variant=variant),
        lambda *args: plainly(*args, is_causal=True)[0],
        [new(2, 3, 40, 16), new(2, 3, 50, 16), new(2, 3, 50, 16), new(*shape, dtype=dtype)],
    )


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("queries", [3, 150])
@pytest.mark.parametrize("softcap", [None, 1.5, 1000])
def test_a_softcap_and_sinks_have_their_gradients(new, variant, dtype, queries, softcap):
    options = {"is_causal": True, "align": "bottom_right", "softcap": softcap}
    sizes = [(2, 4, queries, 32), (2, 2, 130, 32), (2, 2, 130, 32), (queries, 130), (4,)]
    assert_alike(
        lambda *x: attend(*x[:4], sinks=x[4] + 3, enable_gqa=True, variant=variant, **options),
        lambda *x: plainly(*x[:4], sinks=x[4] + 3, **options)[0],
        [new(*size, dtype=dtype) for size in sizes],
    )


@pytest.mark.parametrize("variant", OURS)
def test_sinks_in_f32_that_take_nothing_or_everything(new, platform, variant):
    qkv = [new(1, 2, 70, 64) for _ in range(3)]
    sinks = torch.tensor([-math.inf, 1e9], device=platform, requires_grad=True)
    found = with_gradients(lambda *x: attend(*x[:3], sinks=x[3], variant=variant), [*qkv, sinks])
    for ours, without in zip(found, with_gradients(attend, qkv), strict=False):
        torch.testing.assert_close(ours[:, 0], without[:, 0], atol=0.02, rtol=0.02)
        assert not ours[:, 1].any()
    assert found[4].tolist() == [0, 0]


def masks(platform, queries, keys):
    row, key = torch.arange(queries, device=platform)[:, None], torch.arange(keys, device=platform)
    padding = key < torch.tensor([keys // 3, keys], device=platform).view(2, 1, 1, 1)
    causal = key <= row + keys - queries
    wide = torch.randn(queries, keys + 9, device=platform).bfloat16()
    zeros = torch.zeros(2, 1, queries, keys, device=platform).bfloat16()
    return {
        "right padding": padding,
        "left padding": padding.flip(-1) & causal,
        "documents": (row + keys - queries) // 170 == key // 170,
        "for each head": (key // 130 + torch.arange(4, device=platform).view(4, 1, 1)) % 2 == 0,
        "transposed": (torch.rand(keys, queries, device=platform) > 0.5).mT,
        "for each query": row % 3 > 0,
        "a slice of a bias": wide[:, 3 : keys + 3],
        "a bias for each key": wide[0, :keys].masked_fill(~padding, -math.inf),
        "a bias for each query": wide[:, :1],
        "the minimum": zeros.masked_fill(~(padding & causal), torch.finfo(torch.bfloat16).min),
    }


@pytest.mark.parametrize("queries", [2, 333])
@pytest.mark.parametrize("kind", masks("cpu", 1, 1))
def test_masks_as_models_make_them(new, platform, kind, queries):
    mask = masks(platform, queries, 401)[kind]
    assert_alike(
        lambda *qkv: attend(*qkv, mask, enable_gqa=True),
        lambda *qkv: plainly(*qkv, mask)[0],
        [new(2, 4, queries, 72), new(2, 2, 401, 72), new(2, 2, 401, 72)],
    )


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("queries", "lowest"), [(1, None), (300, None), (300, -math.inf), (300, -3.38e38)]
)
def test_keys_that_a_mask_hides_in_whole_tiles_are_not_read(queries, lowest):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    qkv = [torch.randn(1, 2, n, 64, device="cuda").bfloat16() for n in (queries, 900, 900)]
    mask = torch.arange(900, device="cuda") < 200
    if lowest is not None:
        mask = torch.where(mask, 0, lowest).bfloat16()
    wanted = attend(*qkv, mask)
    qkv[1][:, :, 600:] = qkv[2][:, :, 600:] = math.nan
    assert torch.equal(attend(*qkv, mask), wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("width", [64, 128, 256])
def test_a_graph_follows_a_new_mask_in_both_passes(width):
    q = torch.randn(9, 8, 700, width, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    mask, graph = torch.ones(9, 1, 1, 700, dtype=torch.bool, device="cuda"), torch.cuda.CUDAGraph()

    def step():
        own = q.detach().requires_grad_()
        out = attend(own, own, own, mask)
        return out.detach(), torch.autograd.grad(out, own, out.detach())[0]

    step()
    with torch.cuda.graph(graph):
        captured = step()
    for length in (650, 30):
        mask[..., length:] = False
        graph.replay()
        torch.testing.assert_close(captured, step(), atol=0.05, rtol=0.02)


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("kind", ["bool", "bias", "band"])
def test_a_query_that_sees_nothing_gets_zeros(new, platform, variant, kind):
    qkv = [new(1, 2, rows, 64) for rows in (300, 40, 40)]
    seen = (torch.arange(300, device=platform) >= 260).view(-1, 1)
    options = {
        "bool": {"attn_mask": seen},
        "bias": {"attn_mask": seen.float().log()},
        "band": {"is_causal": True, "align": "bottom_right"},
    }[kind]
    out, dq, dk, dv = with_gradients(lambda *x: attend(*x, variant=variant, **options), qkv)
    assert not torch.cat([out, dq])[:, :, :260].any()
    assert all(t.isfinite().all() and t.any() for t in (out, dq, dk, dv))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("slope", [-1, 0.05, 1])
def test_scores_that_climb_or_fall_far(new, platform, dtype, slope):
    q, k, v = (new(1, 1, 600, 64, dtype=dtype) for _ in range(3))
    with torch.no_grad():
        q[..., 0], k[..., 0] = 8, slope * torch.arange(600, device=platform)
    wanted = plainly(q.double(), k.double(), v.double())[0]
    limit = 3 * LIMITS[dtype] + 16 * 2**-23 * abs(600 * slope)  # what fp32 loses in such a score
    torch.testing.assert_close(attend(q, k, v).double(), wanted, rtol=0, atol=limit)


def test_a_nan_stays_in_its_query(new):
    q, k, v = (new(1, 1, 200, 64).detach() for _ in range(3))
    q[0, 0, 77, 3] = math.nan
    assert attend(q, k, v)[0, 0].isnan().any(-1).nonzero().tolist() == [[77]]


@pytest.mark.parametrize("shape", [(9, 8), (3, 9, 8)])
def test_lesser_ranks(new, shape):
    qkv = [new(*shape, dtype=torch.float32) for _ in range(3)]
    assert_alike(attend, F.scaled_dot_product_attention, qkv)


def test_what_no_kernel_takes_goes_to_pytorch():
    code = """
import torch, flbench
for q, k in [((2, 3, 4, 5, 8),) * 2, ((2, 3, 5, 8), (1, 3, 5, 8)), ((1, 1, 3, 300),) * 2]:
    qkv = [torch.randn(shape, requires_grad=True) for shape in (q, k, k)]
    ours = flbench.ops.scaled_dot_product_attention(*qkv, variant="optimized")
    assert torch.equal(ours, torch.nn.functional.scaled_dot_product_attention(*qkv))
    ours.sum().backward()
print(sum(count.calls for count in flbench.kernel_counts() if count.declined))
"""
    assert python(code, FLAGOS_STRICT="0").stdout.split() == ["3"]


def test_a_capture_has_cases_that_run(new, platform, tmp_path):
    q, kv, tokens = new(2, 20, 4, 32).transpose(1, 2), new(2, 2, 20, 32), new(30, 2, 16)
    cache, ends = new(3, 4, 2, 16).detach(), offsets(platform, 0, 8, 30)
    with flbench.capture(tmp_path / "step.json", products=True) as workload:
        F.scaled_dot_product_attention(q, kv, kv, is_causal=True, enable_gqa=True).sum().backward()
        ops.varlen_attention(tokens, tokens, tokens, ends, window_size=(4, 4))
        ops.paged_decode_attention(cache[0, :1], cache, cache, ends[None] // 15, ends[1:2])
    dense = {
        "head": "32",
        "group": "2",
        "causal": "top_left",
        "order": "bshd",
        "shape": "2x4x20x20",
    }
    wanted = [
        dense | {"pass": "forward"},
        dense | {"pass": "backward"},
        {"head": "16", "window": "5", "shape": "2x2x20x20", "pass": "forward"},
        {"head": "16", "page": "4", "shape": "1x2x12", "pass": "forward"},
    ]
    assert [entry["params"] for entry in workload.entries] == [
        w | {"dtype": "bf16"} for w in wanted
    ]
    run = measure("--workload", tmp_path / "step.json", "--platform", platform, command="verify")
    assert [result["status"] for result in run["results"]] == ["ok"] * 8


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("scaled_dot_product_attention", ("--param", "mask=none,bool,bias")),
        pytest.param("varlen_attention", ("--param", "causal=top_left"), marks=pytest.mark.slow),
        pytest.param("paged_decode_attention", (), marks=pytest.mark.slow),
    ],
)
def test_the_starting_functions_are_right(tmp_path, op, options):
    assert command("new", tmp_path / "mine.py", "--op", op).returncode == 0
    case = ("--shape", "2x4x9x20", "--dtype", "f32", *options)
    mine = ("--kernel", tmp_path / "mine.py", "--variant", "mine", "--platform", "cpu")
    assert {r["status"] for r in measure(op, *case, *mine, command="verify")["results"]} == {"ok"}


@pytest.mark.parametrize("op", ["scaled_dot_product_attention", "varlen_attention"])
def test_stock_passes_in_both_directions(platform, op):
    case = ("--shape", "2x2x40x40", "--dtype", "bf16", "--platform", platform, "--variant", "stock")
    assert [r["status"] for r in measure(op, *case, command="verify")["results"]] == ["ok"] * 2


def test_a_result_is_stored_as_its_query_is(new):
    q = new(2, 33, 4, 64).transpose(1, 2)
    assert all(t.stride() == q.stride() for t in with_gradients(lambda x: attend(x, x, x), [q]))


def test_autocast_is_followed(new, platform):
    q = new(1, 2, 9, 16, dtype=torch.float32)
    with torch.autocast(platform, torch.bfloat16):
        assert attend(q, q, q).dtype == torch.bfloat16


def kept_weights(platform, **options):
    """With equal scores and values that are one-hot, the result is the weights."""
    zeros, values = torch.zeros(2, 3, 128, 128), torch.eye(128).expand(2, 3, -1, -1)
    qkv = (t.to(platform, torch.bfloat16) for t in (zeros, zeros, values))
    return attend(*qkv, dropout_p=0.25, **options).cpu().float() * 128


def test_dropout_repeats_from_a_seed_in_every_variant_and_on_every_device(platform):
    weights = kept_weights("cpu", seed=-7, variant="stock")
    assert all(torch.equal(kept_weights(platform, seed=-7, variant=v), weights) for v in ALL)
    assert weights.unique().tolist() == pytest.approx([0, 4 / 3], rel=0.01)
    kept = (weights > 0).float() - 0.75
    assert abs(kept.mean()) < 0.006
    others = [kept.roll(1, dim) for dim in range(4)]
    others += [kept.mT, *(kept_weights(platform, seed=s).sign() - 0.75 for s in (-6, 2**32 - 7))]
    assert all(abs((kept * other).mean()) < 0.004 for other in others)


def test_dropouts_draws_have_the_moments_of_independent_ones():
    kept = kept_weights("cpu", seed=11).sign().flatten(0, 1).double()
    unit = (kept - 0.75) / math.sqrt(0.75 * 0.25)
    for sums in (unit.sum(1), unit.sum(2)):
        assert sums.var().item() == pytest.approx(128, rel=0.2)
    # No two rows, and no two columns, are alike beyond chance.
    for products in (unit @ unit.mT, unit.mT @ unit):
        others = products[:, ~torch.eye(128, dtype=torch.bool)] / math.sqrt(128)
        assert others.std().item() == pytest.approx(1, rel=0.03)
        assert others.abs().max() < 5.5


def test_dropout_follows_pytorchs_seed(platform):
    torch.manual_seed(1)
    first, second = kept_weights(platform), kept_weights(platform)
    torch.manual_seed(1)
    assert torch.equal(kept_weights(platform), first)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("variant", OURS)
def test_dropout_has_its_gradients(new, variant):
    options = {"dropout_p": 0.4, "seed": 3, "is_causal": True}
    assert_alike(
        lambda *qkv: attend(*qkv, variant=variant, **options),
        lambda *qkv: attend(*qkv, variant="stock", **options),
        [new(2, 2, 70, 32) for _ in range(3)],
    )


def test_a_deterministic_backward_repeats_bit_for_bit(new, platform):
    qkv = [new(1, 8, 2048 if platform == "cuda" else 200, 64) for _ in range(3)]
    runs = [with_gradients(lambda *x: attend(*x, deterministic=True), qkv) for _ in range(4)]
    assert all(torch.equal(a, b) for run in runs[1:] for a, b in zip(run, runs[0], strict=True))


@pytest.mark.parametrize("backward", ALL)
@pytest.mark.parametrize("forward", OURS)
def test_any_backward_follows_any_forward_of_ours(new, forward, backward):
    def routed(*qkv):
        with flbench.route(
            scaled_dot_product_attention=forward, scaled_dot_product_attention_backward=backward
        ):
            return attend(*qkv, is_causal=True)

    qkv = [new(2, 2, 136, 64) for _ in range(3)]
    assert_alike(routed, lambda *x: plainly(*x, is_causal=True)[0], qkv)
    ran = {(count.op, count.variant) for count in flbench.kernel_counts()}
    assert ("scaled_dot_product_attention_backward", backward) in ran


def test_second_derivatives(new):
    def slope(function):
        def call(q, k, v):
            return torch.autograd.grad(function(q, k, v).square().sum(), q, create_graph=True)[0]

        return call

    qkv = [new(1, 2, 9, 8, dtype=torch.float32) for _ in range(3)]
    assert_alike(slope(attend), slope(lambda *x: plainly(*x)[0]), qkv)


@pytest.mark.parametrize("variant", ["optimized", "stock", "auto"])
def test_a_softcap_and_sinks_compile_whole(new, variant):
    def layer(q, sinks):
        return attend(q, q, q, softcap=2.0, sinks=sinks, variant=variant)

    assert_alike(
        torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True),
        lambda q, sinks: plainly(q, q, q, softcap=2.0, sinks=sinks)[0],
        [new(2, 3, 24, 16, dtype=torch.float32), new(3, dtype=torch.float32)],
    )


@pytest.mark.parametrize("variant", ["optimized", "stock", "auto"])
def test_it_compiles_whole(new, variant):
    def layer(q, k, v):
        return attend(q * 2, k, v, is_causal=True, variant=variant)

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    qkv = [new(2, 3, 24, 16, dtype=torch.float32) for _ in range(3)]
    assert_alike(compiled, lambda q, k, v: plainly(q * 2, k, v, is_causal=True)[0], qkv)

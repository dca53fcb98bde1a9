# SPDX-License-Identifier: Apache-2.0
"""What is particular to the GEMMs. test_transformer_ops.py has their gradients."""

import math
import random
from functools import partial
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F

import flbench
from flbench import ops
from helpers import python
from operator_calls import DTYPES, OURS

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts", "our_kernels")


def whole_numbers(*shape, device, dtype=torch.float32):
    """So small that every type holds them, and that fp32 adds their products exactly."""
    return torch.randint(-2, 3, shape, device=device).to(dtype)


def kernels():
    return {count.kernel for count in flbench.kernel_counts() if count.kernel}


def by_groups(x, weights, ends):
    spans = pairwise([0, *ends])
    return torch.cat([x[a:b] @ weight for (a, b), weight in zip(spans, weights, strict=True)])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [1, 8, 9, 33, 64, 65, 300])
def test_sums_are_rounded_once(platform, dtype, rows):
    x, weight = (whole_numbers(n, 4104, device=platform, dtype=dtype) for n in (rows, 200))
    bias = whole_numbers(200, device=platform, dtype=dtype)
    exact = F.linear(x.double(), weight.double(), bias.double())
    assert torch.equal(ops.linear(x, weight, bias), exact.to(dtype))


@pytest.fixture
def tf32():
    torch.backends.cuda.matmul.allow_tf32 = True
    yield
    torch.backends.cuda.matmul.allow_tf32 = False


def is_hopper(platform):
    return platform == "cuda" and torch.cuda.get_device_capability() == (9, 0)


def test_f32_stays_f32(platform):
    a = torch.full((256, 256), 1 + 2**-20, device=platform)
    assert torch.equal(ops.mm(a, torch.eye(256, device=platform)), a)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 70])
def test_few_results_keep_the_small_terms_of_a_long_sum(rows):
    """In one chain of FMAs, each term after the first is half an ULP, and is lost."""
    x = torch.full((rows, 4096), 2.0**-24, device="cuda")
    x[:, 0] = 1
    y = ops.linear(x, torch.ones(3, 4096, device="cuda"))
    assert (y.double() - x.double().sum(-1, keepdim=True)).abs().max() <= 16 * 2.0**-24


@pytest.mark.usefixtures("tf32")
@pytest.mark.parametrize("rows", [24, 2000])
@pytest.mark.parametrize("layout", ["nn", "nt", "tn"])
def test_tf32_rounds_to_nearest_when_it_is_allowed(platform, rows, layout):
    a = whole_numbers(rows, 264, device=platform) * (1 + 3 * 2**-12)
    b = whole_numbers(264, 1032, device=platform)
    a, b = (
        t.mT.contiguous().mT if form == "t" else t for t, form in zip((a, b), layout, strict=True)
    )
    rounded = a.round() * (1 + 2**-10) if is_hopper(platform) else a
    assert torch.equal(ops.mm(a, b), (rounded.double() @ b.double()).float())


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3, 72, 64), (40, 200, 520), (530, 392, 136), (131, 67, 35)])
def test_a_training_forward_saves_what_goes_into_the_activation(platform, variant, dtype, shape):
    m, n, k = shape
    x, first, second = (whole_numbers(r, k, device=platform, dtype=dtype) for r in (m, n, n))
    bias, primitives = whole_numbers(n, device=platform, dtype=dtype), torch.ops.flbench

    def exact(*args):
        return F.linear(*(arg.double() for arg in args)).to(dtype)

    y, inner = primitives.linear_act_training(x, first, bias, variant=variant)
    assert torch.equal(inner, exact(x, first, bias))
    assert torch.equal(y, ops.linear_act(x, first, bias, variant=variant))
    y, gate, up = primitives.linear_swiglu_training(x, first, second, variant=variant)
    assert torch.equal(torch.stack([gate, up]), torch.stack([exact(x, first), exact(x, second)]))
    assert torch.equal(y, ops.linear_swiglu(x, first, second, variant=variant))


@pytest.mark.parametrize(("trained", "gemms"), [((0, 1, 2), 4), ((0,), 2), ((2,), 1)])
def test_a_fused_backward_repeats_no_gemm(platform, trained, gemms):
    args = [torch.randn(16, 16, device=platform, requires_grad=i in trained) for i in range(3)]
    y = ops.linear_swiglu(*args)
    flbench.reset_kernel_counts()
    y.sum().backward()
    counts = flbench.kernel_counts()
    assert {count.variant for count in counts} == {"optimized"}
    assert sum(count.calls for count in counts if count.op in ("mm", "addmm")) == gemms


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(3))
def test_drawn_layers_are_exact_whatever_the_plan(seed):
    draw = random.Random(seed)
    for _ in range(60):
        m, n, k = (
            round(2 ** draw.uniform(0, 12.5)),
            *(8 * round(2 ** draw.uniform(3, 10)) for _ in "nk"),
        )
        dtype = draw.choice([torch.half, torch.bfloat16])
        args = [
            whole_numbers(*s, device="cuda", dtype=dtype).requires_grad_()
            for s in [(m, k), (n, k), (n,)]
        ]
        seed_gradient = whole_numbers(m, n, device="cuda", dtype=dtype)
        y = ops.linear(*args)
        found = [y, *torch.autograd.grad(y, args[:2], seed_gradient)]
        x, weight, bias, dy = (t.detach().float() for t in (*args, seed_gradient))
        for ours, exact in zip(found, [x @ weight.T + bias, dy @ weight, dy.T @ x], strict=True):
            assert torch.equal(ours, exact.to(dtype)), (m, n, k, dtype)


@pytest.mark.gpu
def test_stream_k_on_two_streams_and_in_a_graph():
    if not is_hopper("cuda"):
        pytest.skip("not a Hopper card")
    x, weight = (whole_numbers(n, 4096, device="cuda", dtype=torch.half) for n in (1100, 2560))
    exact, gemm = (
        F.linear(x.float(), weight.float()).half(),
        partial(ops.linear, variant="optimized@stream_k"),
    )
    torch.cuda.synchronize()
    results = []
    for stream in [torch.cuda.Stream(), torch.cuda.Stream()] * 20:
        with torch.cuda.stream(stream):
            results.append(gemm(x, weight))
    torch.cuda.synchronize()
    assert all(torch.equal(y, exact) for y in results)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = gemm(x, weight)
    for sign in (-1, 1, -1):
        x.neg_()
        graph.replay()
        assert torch.equal(y, sign * exact)


@pytest.mark.parametrize("variant", OURS)
def test_an_addend_times_zero_is_not_read(platform, variant):
    a, b = whole_numbers(2, 16, 16, device=platform)
    poison = torch.full_like(a, math.nan)
    assert torch.equal(ops.addmm(poison, a, b, beta=0, alpha=2, variant=variant), 2 * a @ b)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [3, 130])
def test_what_lies_beside_a_factor_is_not_read(platform, dtype, rows):
    a, b = (torch.full((n + 8, 88), math.nan, device=platform, dtype=dtype) for n in (rows, 50))
    a, b = a[:rows, :72].fill_(1), b[:50, :72].fill_(1)
    a[1, 5] = math.inf
    wanted = torch.full((rows, 50), 72, device=platform, dtype=dtype)
    wanted[1] = math.inf
    assert torch.equal(ops.linear(a, b), wanted)


@pytest.mark.parametrize("rows", [16, 1000])
def test_products_repeat_bit_for_bit(platform, rows):
    x, weight = (torch.randn(n, 2048, device=platform).bfloat16() for n in (rows, 264))
    first = ops.linear(x, weight)
    assert all(torch.equal(ops.linear(x, weight), first) for _ in range(5))


def test_autocast_is_followed(platform):
    x, weight = torch.randn(2, 16, 16, device=platform)
    with torch.autocast(platform, torch.bfloat16):
        torch.testing.assert_close(ops.linear(x, weight), F.linear(x, weight))


@pytest.mark.parametrize("variant", [*OURS, "stock"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_groups_may_be_empty_or_leave_rows_over(platform, variant, dtype):
    ends = [0, 1, 1, 131, 400, 400]
    x = whole_numbers(410, 40, device=platform, dtype=dtype)
    weights = whole_numbers(6, 24, 40, device=platform, dtype=dtype).mT
    offs = torch.tensor(ends, device=platform, dtype=torch.int32)
    y = ops.grouped_mm(x, weights, offs, variant=variant)
    assert y.shape == (410, 24)
    assert torch.equal(y[:400], by_groups(x, weights, ends))


@pytest.mark.parametrize("experts", [31, 32, 33, 700])
def test_many_groups_with_long_runs_of_empty_ones(platform, experts):
    counts = torch.randint(150, (experts,), generator=torch.Generator().manual_seed(experts))
    counts[3:-2:2], counts[100:190] = 0, 0
    ends = counts.cumsum(0).tolist()
    x = whole_numbers(ends[-1], 16, device=platform, dtype=torch.bfloat16)
    weights = whole_numbers(experts, 24, 16, device=platform, dtype=torch.bfloat16).mT
    y = ops.grouped_mm(x, weights, torch.tensor(ends, device=platform).int())
    assert torch.equal(y, by_groups(x, weights, ends))


@pytest.mark.parametrize("variant", [*OURS, "stock"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_gradients_of_groups(platform, variant, dtype, is_transposed):
    ends = [0, 5, 5, 137]
    offs = torch.tensor(ends, device=platform, dtype=torch.int32)
    x, weights, dy = (
        whole_numbers(*s, device=platform, dtype=dtype) for s in [(140, 24), (4, 24, 72), (140, 72)]
    )
    x[137:], dy[137:] = math.nan, math.nan
    args = [
        x.requires_grad_(),
        (weights.mT.contiguous().mT if is_transposed else weights).requires_grad_(),
    ]
    found = torch.autograd.grad(ops.grouped_mm(*args, offs, variant=variant), args, dy)
    torch.testing.assert_close(
        found, torch.autograd.grad(by_groups(*args, ends), args, dy[:137]), rtol=0, atol=0
    )
    assert found[1].stride() == args[1].stride()


@pytest.mark.gpu
def test_bad_offsets_fault_the_gpu_with_a_message():
    done = python("""
import torch, flbench
x, offs = torch.ones(8, 8, device="cuda"), torch.tensor([6, 9], device="cuda").int()
flbench.ops.grouped_mm(x, x.expand(2, 8, 8), offs, variant="optimized").cpu()
""")
    assert done.returncode != 0
    assert "offset 9 is out of order or range" in done.stdout


def fp8_arguments(device, by_rows=False):
    a, b = (whole_numbers(n, 160, device=device, dtype=torch.float8_e4m3fn) for n in (70, 48))
    shapes = [(70, 1), (1, 48)] if by_rows else [(), ()]
    return a, b.t(), *(2.0 ** whole_numbers(*(s or [1]), device=device) for s in shapes)


@pytest.mark.parametrize("variant", [*OURS, "stock"])
@pytest.mark.parametrize("by_rows", [False, True])
def test_fp8_scales(platform, variant, by_rows):
    a, b, scale_a, scale_b = fp8_arguments(platform, by_rows)
    exact = a.double() @ b.double() * scale_a * scale_b
    for dtype in DTYPES:
        y = ops.scaled_mm(a, b, scale_a, scale_b, out_dtype=dtype, variant=variant)
        assert torch.equal(y, exact.to(dtype))


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("depth", [1, 16])
def test_every_fp8_value(platform, variant, depth):
    a, b = (torch.zeros(n, depth, device=platform, dtype=torch.uint8) for n in (256, 16))
    a[:, 0], b[:, 0] = torch.arange(256), 0x38  # which is 1
    a, b, one = a.view(torch.float8_e4m3fn), b.view(torch.float8_e4m3fn), torch.ones(1).to(platform)
    y = ops.scaled_mm(a, b.t(), one, one, out_dtype=torch.float32, variant=variant)
    torch.testing.assert_close(y, a[:, :1].float().expand(-1, 16), rtol=0, atol=0, equal_nan=True)


def test_opcheck_of_groups_and_fp8(platform):
    x, offs = torch.randn(9, 8, device=platform), torch.tensor([2, 9], device=platform).int()
    torch.library.opcheck(torch.ops.flbench.grouped_mm, (x, x[:8].repeat(2, 1, 1), offs))
    # The check of the schema compares inputs in a way that fp8 lacks.
    args, checks = (*fp8_arguments(platform), None, torch.half), ("test_faketensor",)
    torch.library.opcheck(torch.ops.flbench.scaled_mm, args, test_utils=checks)


def test_groups_and_fp8_compile_whole(platform):
    def both(x, offs, *fp8):
        return ops.grouped_mm(x, x[:8].repeat(2, 1, 1), offs), ops.scaled_mm(*fp8)

    x, offs = torch.randn(9, 8, device=platform), torch.tensor([2, 9], device=platform).int()
    args = (x, offs, *fp8_arguments(platform))
    compiled = torch.compile(both, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(*args), both(*args))


X = torch.ones(4, 4)
X8 = X.to(torch.float8_e4m3fn)
ONE = torch.ones(1)


def grouped(*ends, dtype=torch.int32):
    return ops.grouped_mm(X, X.expand(2, 4, 4), torch.tensor(ends, dtype=dtype))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.mm(X, X[:3]), "cannot be multiplied"),
        (lambda: ops.bmm(X, X), "3D"),
        (lambda: ops.addmm(X[:3], X, X), "expanded size"),
        (lambda: ops.linear(X, X[:, :3]), "cannot be multiplied"),
        (lambda: ops.linear_swiglu(X, X, X[:3]), "must match"),
        (lambda: ops.linear_act(X, X, None, "fast"), "approximate must be"),
        (lambda: grouped(3, 2), "offset 2 is out of order"),
        (lambda: grouped(3, 5), "from 0 to 4"),
        (lambda: grouped(4), "each of 2 experts"),
        (lambda: grouped(2, 4, dtype=torch.int64), "give an int32"),
        (lambda: ops.scaled_mm(X, X8, ONE, ONE), "float8_e4m3fn"),
        (lambda: ops.scaled_mm(X8, X8, X[0], ONE), "give one float32"),
        (lambda: ops.scaled_mm(X8, X8, ONE, ONE, X[0]), "the bias is"),
        (lambda: ops.scaled_mm(X8, X8, ONE, ONE, None, torch.int8), "cannot be"),
    ],
)
def test_bad_arguments(monkeypatch, call, message):
    monkeypatch.delenv("FLAGOS_STRICT")
    with pytest.raises(RuntimeError, match=message):
        call()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "depth", "dtype", "kernel"),
    [
        (512, 512, torch.bfloat16, "wgmma_"),
        (2, 512, torch.half, "mma_few_rows"),
        (512, 511, torch.bfloat16, "repack_then_wgmma"),
        (512, 63, torch.bfloat16, "mma_"),
        (512, 512, torch.float32, "fma_"),
    ],
)
def test_each_kind_of_product_has_its_kernel(rows, depth, dtype, kernel):
    if not is_hopper("cuda"):
        pytest.skip("not a Hopper card")
    ops.linear(*(torch.ones(n, depth, device="cuda", dtype=dtype) for n in (rows, 512)))
    (ran,) = kernels()
    assert ran.startswith(kernel)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [16, 512])
def test_products_replay_in_a_cuda_graph(rows):
    x, weight = (whole_numbers(n, 2048, device="cuda", dtype=torch.half) for n in (rows, 256))
    ops.linear(x, weight)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = ops.linear(x, weight)
    x.copy_(whole_numbers(*x.shape, device="cuda"))
    graph.replay()
    assert torch.equal(y, F.linear(x.double(), weight.double()).half())


@pytest.mark.gpu
@pytest.mark.parametrize("width", [256, 255, 127])
def test_products_past_32_bit_offsets(width):
    x = torch.zeros(2**31 // width + 300, width, device="cuda", dtype=torch.bfloat16)
    x[-1], weight = whole_numbers(width, device="cuda"), whole_numbers(width, width, device="cuda")
    y = ops.linear(x, weight.bfloat16())
    assert torch.equal(y[-1], (weight @ x[-1].float()).bfloat16())
    assert not y[:-1].any()


def test_products_are_recorded_on_request(platform):
    x, weight = torch.randn(6, 8, device=platform), torch.randn(4, 8, device=platform)
    with flbench.capture(products=True) as workload:
        F.linear(x, weight)
        ops.linear_swiglu(x, weight, weight)
    assert [(e["benchmark"], e["params"]) for e in workload.entries] == [
        ("mm", {"shape": "6x4x8", "dtype": "f32", "factors": "nt", "pass": "forward"}),
        ("linear_swiglu", {"shape": "6x4x8", "dtype": "f32", "pass": "forward"}),
    ]

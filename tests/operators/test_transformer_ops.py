# SPDX-License-Identifier: Apache-2.0
"""The operators of a transformer, through flbench.ops, against PyTorch's autograd in fp64."""

import math

import pytest
import torch
import torch.nn.functional as F

import flbench
from flbench import ops
from operator_calls import CALLS, DTYPES, OURS, results_and_gradients, rotary

VARIANTS = [*OURS, "stock"]
pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts", "our_kernels")


def ran():
    return {count.op: count.variant for count in flbench.kernel_counts() if count.kernel}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_values_and_gradients(platform, name, variant):
    call = CALLS[name]
    args = call.arguments(platform, torch.float32)
    got = results_and_gradients(call.ours(variant=variant), args)
    wanted = results_and_gradients(call.theirs, args, torch.float64)
    torch.testing.assert_close(got, [tensor.float() for tensor in wanted], rtol=1e-5, atol=2e-5)
    # PyTorch records a fused GEMM's stock itself, so no backward of ours follows it.
    is_pytorchs = variant == "stock" and call.op in ("linear_act", "linear_swiglu")
    assert ran()[call.op if is_pytorchs else call.last_kernel] == variant


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_error_is_within_twice_pytorchs(platform, name, dtype):
    call = CALLS[name]
    args = call.arguments(platform, dtype, rows=700, width=1030)
    exact = results_and_gradients(call.theirs, args, torch.float64)

    def errors(function):
        found = results_and_gradients(function, args)
        assert {tensor.dtype for tensor in found} == {dtype}
        return [((a - b).norm() / b.norm()).item() for a, b in zip(found, exact, strict=True)]

    for ours, theirs, tensor in zip(errors(call.ours()), errors(call.theirs), exact, strict=True):
        # A single number can be rounded luckily, so it is allowed its last place.
        luck = torch.finfo(dtype).eps if tensor.numel() == 1 else 0
        assert ours <= max(2 * theirs, luck)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_error_does_not_grow_with_the_width(platform, name):
    call = CALLS[name]
    args = call.arguments(platform, torch.float32, rows=16, width=151936)
    exact = call.theirs(*(arg.double() for arg in args))
    assert (call.ours()(*args) - exact).norm() <= 2 * (call.theirs(*args) - exact).norm()


@pytest.mark.parametrize("name", CALLS)
def test_second_derivatives(name):
    call = CALLS[name]
    args = call.arguments("cpu", torch.float32, rows=6, width=10)
    got = results_and_gradients(call.ours(), args, order=2)
    wanted = results_and_gradients(call.theirs, args, torch.float64, order=2)
    torch.testing.assert_close(got, [tensor.float() for tensor in wanted], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", CALLS)
def test_traces_with_dynamic_shapes(name):
    torch.compiler.reset()
    call = CALLS[name]
    args = call.arguments("cpu", torch.float32, rows=6, width=10)
    compiled = torch.compile(call.ours(), backend="aot_eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(
        results_and_gradients(compiled, args), results_and_gradients(call.theirs, args)
    )


@pytest.mark.parametrize("name", CALLS)
def test_any_one_gradient_may_be_the_only_one(platform, name):
    call = CALLS[name]
    args = call.arguments(platform, torch.float32)
    for place in call.trained:
        only = [arg.detach().requires_grad_(i == place) for i, arg in enumerate(args)]
        got, wanted = (results_and_gradients(f, only) for f in (call.ours(), call.theirs))
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", CALLS)
def test_f64_goes_to_stock(monkeypatch, name):
    call = CALLS[name]
    args = call.arguments("cpu", torch.float64)
    with pytest.raises(RuntimeError, match="declined"):
        call.ours()(*args)
    monkeypatch.delenv("FLAGOS_STRICT")
    got, wanted = (results_and_gradients(f, args) for f in (call.ours(), call.theirs))
    torch.testing.assert_close(got, wanted)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "cross_entropy"])
def test_results_repeat_bit_for_bit(platform, name):
    args = CALLS[name].arguments(platform, torch.float32, rows=3000, width=514)
    first, second = (results_and_gradients(CALLS[name].ours(), args) for _ in range(2))
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("variant", OURS)
def test_layer_norm_of_a_large_mean(platform, variant):
    x = torch.tensor([40000.0, 40001, 40002, 40003], device=platform)
    y = ops.layer_norm(x, (4,), variant=variant)
    assert y.tolist() == pytest.approx([-1.342, -0.447, 0.447, 1.342], abs=1e-3)
    constant = torch.full((3, 1000), 7.0, device=platform)
    assert not ops.layer_norm(constant, (1000,), variant=variant).any()


@pytest.mark.parametrize("width", [24, 520, 5000])
def test_a_row_is_normalized_alike_beside_any_others(platform, width):
    x = torch.randn(64, width, device=platform)
    alone = ops.layer_norm(x, (width,))[1::2]
    x[::2] += 1000
    assert torch.equal(ops.layer_norm(x, (width,))[1::2], alone)


@pytest.mark.parametrize("variant", OURS)
def test_rms_norm_squares_in_fp32(platform, variant):
    x = torch.full((2, 4096), 300.0, device=platform, dtype=torch.half)
    assert (ops.rms_norm(x, (4096,), variant=variant) == 1).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_rms_norm_has_pytorchs_default_eps(platform, dtype):
    x = (torch.randn(4, 64, device=platform) * 3e-4).to(dtype)
    torch.testing.assert_close(ops.rms_norm(x, (64,)), F.rms_norm(x, (64,)))


@pytest.mark.gpu
@pytest.mark.parametrize("variant", OURS)
def test_rms_norm_past_32_bit_offsets(variant):
    x = torch.zeros(2**23 + 16, 256, device="cuda", dtype=torch.bfloat16)
    x[-1] = torch.randn(256)
    weight = torch.randn_like(x[0]).requires_grad_()
    y = ops.rms_norm(x.requires_grad_(), (256,), weight, 1e-6, variant=variant)
    dx, dweight = torch.autograd.grad(y, (x, weight), x.detach())
    last = x[-1].detach().float().requires_grad_()
    expected = F.rms_norm(last, (256,), weight.float(), 1e-6)
    gradients = torch.autograd.grad(expected, (last, weight), last.detach())
    wanted = [tensor.bfloat16() for tensor in (expected, *gradients)]
    torch.testing.assert_close([y[-1], dx[-1], dweight], wanted)
    assert not y[:-1].any()


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_silu_of_every_finite_value_is_a_number(platform, dtype):
    x = torch.arange(-32768, 32768, device=platform).to(torch.int16).view(dtype)
    x = x[x.isfinite()].requires_grad_()
    y = ops.silu(x)
    y.backward(torch.ones_like(y))
    assert y.isfinite().all()
    assert x.grad.isfinite().all()


def test_silu_in_place():
    x = torch.randn(5, requires_grad=True)
    source = x * 1
    assert ops.silu(source, inplace=True) is source
    wanted = torch.autograd.grad(F.silu(x).sum(), x)
    torch.testing.assert_close(torch.autograd.grad(source.sum(), x), wanted)


@pytest.mark.parametrize("variant", OURS)
def test_log_softmax_of_one_finite_value(platform, variant):
    x = torch.full((1, 32768), -math.inf, device=platform)
    x[0, -1] = 0
    assert torch.equal(ops.log_softmax(x, -1, variant=variant), x)


@pytest.mark.parametrize("variant", OURS)
def test_rope_takes_shared_partial_and_f32_tables(platform, variant):
    x = torch.randn(2, 7, 3, 24, device=platform, dtype=torch.bfloat16).transpose(1, 2)
    cos, sin = torch.randn(2, 7, 16, device=platform)
    y = ops.rope(x, cos, sin, variant=variant)
    torch.testing.assert_close(y, torch.cat([rotary(x[..., :16], cos, sin), x[..., 16:]], -1))
    assert y.stride() == x.stride()


def test_a_gradient_that_no_kernel_has_is_pytorchs(monkeypatch):
    args = [torch.randn(5, 8, requires_grad=True) for _ in range(3)]
    with pytest.raises(RuntimeError, match="no gradient for one argument"):
        ops.rope(*args)
    monkeypatch.delenv("FLAGOS_STRICT")
    torch.testing.assert_close(*(results_and_gradients(f, args) for f in (ops.rope, rotary)))


def test_mixed_types_and_broadcasting_are_pytorchs(monkeypatch):
    monkeypatch.delenv("FLAGOS_STRICT")
    args = [torch.randn(5, 8).bfloat16().requires_grad_(), torch.randn(8, requires_grad=True)]
    torch.testing.assert_close(
        *(results_and_gradients(f, args) for f in (ops.swiglu, lambda gate, up: F.silu(gate) * up))
    )


@pytest.mark.parametrize("variant", [*OURS, "stock"])
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "add_rms_norm", "gated_rms_norm"])
@pytest.mark.parametrize("width", [70, 256])
def test_norms_take_f32_parameters_beside_16_bit_rows(platform, variant, name, width):
    call = CALLS[name]
    wide = call.arguments(platform, torch.float32, width=width)
    args = [a.detach().bfloat16().requires_grad_() if a.dim() == 2 else a for a in wide]
    found = results_and_gradients(call.ours(variant=variant), args)
    wanted = results_and_gradients(call.theirs, args, torch.float64)
    assert [t.dtype for t in found] == [
        torch.bfloat16 if t.dim() == 2 else torch.float32 for t in found
    ]
    if (platform, variant, name) == ("cpu", "stock", "layer_norm"):
        # PyTorch takes this form itself, and its parameters' gradients have only bf16's precision.
        torch.testing.assert_close(found, results_and_gradients(call.theirs, args), rtol=0, atol=0)
        return
    # The fused norms round an intermediate value to bf16, and the others' parameters see none.
    close = 1e-4 if name in ("layer_norm", "rms_norm") else 0.3
    for ours, exact in zip(found, wanted, strict=True):
        rtol, atol = (2e-2, 0.1) if ours.dim() == 2 else (1e-4, close)
        torch.testing.assert_close(ours.double(), exact, rtol=rtol, atol=atol)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.layer_norm(x, (5,)), "does not end in normalized_shape"),
        (lambda x: ops.layer_norm(x, (2, 4, 6)), "does not end in normalized_shape"),
        (lambda x: ops.rms_norm(x, (6,), x), "must have normalized_shape"),
        (lambda x: ops.add_rms_norm(x, x, ()), "does not end in normalized_shape"),
        (lambda x: ops.geglu(x, x, "fast"), "approximate must be"),
        (lambda x: ops.rope(x, x[:3], x[:3]), "do not broadcast"),
        (lambda x: ops.rope(x, x[:, :5], x[:, :5]), "even width"),
        (lambda x: ops.rope(x, x, x[:1]), "must be alike"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(4, 6))

# SPDX-License-Identifier: Apache-2.0
"""Inputs on which a fused kernel easily parts from PyTorch, each with its right value."""

import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

import flbench
from flbench import ops
from operator_calls import CALLS, DTYPES, OURS

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts", "our_kernels")
INF = math.inf


def qkv(device, queries, keys, dtype=torch.float32, width=16):
    return [
        torch.randn(2, 2, rows, width, device=device, dtype=dtype, requires_grad=True)
        for rows in (queries, keys, keys)
    ]


def with_gradients(out, leaves):
    return [out, *torch.autograd.grad(out.sum(), leaves)]


@pytest.mark.parametrize("make", [causal_lower_right, causal_upper_left])
@pytest.mark.parametrize(("queries", "keys"), [(2, 5), (5, 5), (70, 131)])
def test_a_causal_bias_runs_our_kernel(platform, make, queries, keys):
    leaves, bias = qkv(platform, queries, keys), make(queries, keys)
    found, wanted = (
        with_gradients(attend(*leaves, attn_mask=bias), leaves)
        for attend in (ops.scaled_dot_product_attention, F.scaled_dot_product_attention)
    )
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)
    assert {count.variant for count in flbench.kernel_counts()} == {"optimized"}


def test_a_causal_bias_with_other_arguments(may_decline):
    leaves, attend = qkv("cpu", 2, 5), ops.scaled_dot_product_attention
    window = {"window_size": (1, -1)}
    torch.testing.assert_close(
        attend(*leaves, causal_lower_right(2, 5), **window),
        attend(*leaves, is_causal=True, align="bottom_right", **window),
    )
    with pytest.raises(ValueError, match="leave is_causal out"):
        attend(*leaves, causal_lower_right(2, 5), is_causal=True)
    broadcast = causal_lower_right(1, 5)
    torch.testing.assert_close(attend(*leaves, broadcast), attend(*leaves))
    with pytest.raises(TypeError, match="works only with PyTorch's own arguments"):
        attend(*leaves, broadcast, **window)


class Lazy(torch.Tensor):
    """As with a CausalBias, its storage means nothing: it shows its values to torch's functions."""

    @classmethod
    def of(cls, values):
        lazy = torch.full_like(values, math.nan).as_subclass(cls)
        lazy.values_ = values
        return lazy

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if not isinstance(function, torch._ops.OpOverload):
            values = torch.utils._pytree.tree_map_only(cls, lambda x: x.values_, (args, kwargs))
            args, kwargs = values
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", CALLS)
def test_a_subclass_is_never_read_as_plain_data(name, may_decline):
    call = CALLS[name]
    args = [x.detach() for x in call.arguments("cpu", torch.float32)]
    for place, x in enumerate(args):
        if x.is_floating_point():
            given = [*args[:place], Lazy.of(x), *args[place + 1 :]]
            torch.testing.assert_close(
                call.ours()(*given), call.theirs(*args), atol=1e-4, rtol=1e-4
            )


def test_a_subclass_is_a_decline(monkeypatch):
    x = Lazy.of(torch.ones(3))
    with pytest.raises(RuntimeError, match="tensor subclass"):
        ops.gelu(x)
    monkeypatch.delenv("FLAGOS_STRICT")
    torch.testing.assert_close(ops.gelu(x), F.gelu(torch.ones(3)))
    assert [(c.op, c.calls) for c in flbench.kernel_counts() if c.declined] == [("gelu", 2)]


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("hidden", ["minimum", -1e9, -1e4])
@pytest.mark.parametrize("keys", [4, 200])
def test_a_query_whose_keys_are_all_padding(platform, variant, dtype, hidden, keys):
    """Its weights are equal, so the gradient of each value is 1 / keys."""
    q, k, v = qkv(platform, 1, keys, dtype)
    value, kind = (
        (torch.finfo(dtype).min, dtype) if hidden == "minimum" else (hidden, torch.float32)
    )
    mask = torch.full((1, keys), value, device=platform, dtype=kind)
    k = k.detach().zero_().requires_grad_()  # so that no mask is too weak to make the scores equal
    out = ops.scaled_dot_product_attention(q, k, v, mask, variant=variant)
    _, dq, dk, dv = with_gradients(out, (q, k, v))
    torch.testing.assert_close(dv, torch.full_like(v, 1 / keys))
    exact = [x.detach().double().requires_grad_() for x in (q, k, v)]
    wanted = with_gradients((exact[0] @ exact[1].mT / 4).softmax(-1) @ exact[2], exact)
    close = {"atol": 16 * torch.finfo(dtype).eps, "rtol": 16 * torch.finfo(dtype).eps}
    torch.testing.assert_close([dq.double(), dk.double()], wanted[1:3], **close)


def test_padding_with_dropout_and_a_second_derivative():
    """Both are PyTorch's operators, composed by us."""
    q, k, v = qkv("cpu", 1, 4)
    mask = torch.full((1, 4), torch.finfo(torch.float32).min)
    out = ops.scaled_dot_product_attention(q, k, v, mask, 1e-9, seed=1, variant="stock")
    torch.testing.assert_close(out, v.mean(2, keepdim=True))
    seed = torch.ones_like(out, requires_grad=True)
    out = ops.scaled_dot_product_attention(q, k, v, mask)
    (dv,) = torch.autograd.grad(out, v, seed, create_graph=True)
    torch.testing.assert_close(torch.autograd.grad(dv.sum(), seed)[0], torch.ones_like(seed))


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("width", [3, 768, 5001, 70001])
@pytest.mark.parametrize(
    ("value", "eps"), [(3.3, 1e-12), (1234.567, 1e-5), (-1e-7, 1e-30), (1e30, 1e-5), (3e38, 1e-5)]
)
def test_layer_norm_of_a_constant_row_is_zero(platform, variant, width, value, eps):
    x = torch.randn(5, width, device=platform)
    x[1::2] = value
    y = ops.layer_norm(x, (width,), eps=eps, variant=variant)
    assert y[1::2].count_nonzero() == 0
    torch.testing.assert_close(y[::2], F.layer_norm(x[::2], (width,), eps=eps))


@pytest.mark.parametrize("variant", OURS)
def test_layer_norm_of_a_row_that_varies_in_its_last_place(platform, variant):
    x = (1234.567 + torch.randint(3, (4, 768)) * 2.0**-13).to(platform)
    wanted = F.layer_norm(x.double(), (768,), eps=1e-12).float()
    torch.testing.assert_close(ops.layer_norm(x, (768,), eps=1e-12, variant=variant), wanted)


@pytest.mark.alone
def test_the_tolerance_refuses_an_inexact_mean_of_a_constant_row():
    def by_running_sum(input, weight, bias, eps):
        centred = input - input.cumsum(-1, dtype=torch.float64)[..., -1:].float() / 768 * (1 + 2e-7)
        return centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt() * weight + bias

    def statuses(values):
        case = {
            "shape": (6, 768),
            "dtype": "f32",
            "params": {"values": values},
            "passes": "forward",
        }
        run = flbench.bench(
            {"mine": by_running_sum}, op="layer_norm", quiet=True, budget=0.01, **case
        )
        return {result["variant"]: result["status"] for result in run.results}

    assert set(statuses("normal").values()) == {"ok"}
    assert statuses("constant") == {
        "mine": "wrong",
        "baseline": "ok",
        "optimized": "ok",
        "stock": "ok",
    }


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("op", "options"),
    [(op, {}) for op in ("gelu", "silu", "swiglu", "geglu")]
    + [(op, {"approximate": "tanh"}) for op in ("gelu", "geglu")],
)
def test_an_overflow_shows_through_an_activation(platform, variant, dtype, op, options):
    x = torch.tensor([-INF, INF] * 50, device=platform, dtype=dtype, requires_grad=True)
    operands = (x, torch.ones_like(x)) if op.endswith("glu") else (x,)
    y = getattr(ops, op)(*operands, **options, variant=variant)
    assert y[::2].isnan().all()
    assert y[1::2].isposinf().all()
    assert torch.autograd.grad(y, x, torch.ones_like(y))[0].isnan().all()


def test_a_summed_f16_loss_under_autocast_trains(platform):
    weight = torch.randn(512, 8, device=platform, requires_grad=True)
    x, target = (
        torch.randn(16384, 8, device=platform),
        torch.randint(512, (16384,), device=platform),
    )

    def step(cross_entropy):
        scaler = torch.amp.GradScaler(platform, init_scale=4.0)
        with torch.autocast(platform, torch.float16):
            loss = cross_entropy(F.linear(x, weight), target, reduction="sum")
        return loss, torch.autograd.grad(scaler.scale(loss), weight)[0]

    found, wanted = step(ops.cross_entropy), step(F.cross_entropy)
    assert found[0].dtype == torch.float32
    assert 65504 < found[0] < INF
    torch.testing.assert_close(found, wanted, rtol=5e-3, atol=1.0)


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_an_infinite_weight_for_a_class_that_never_occurs(platform, variant, dtype):
    target = torch.tensor([1, 2, 2, 4], device=platform)
    weights = (1 / target.bincount()).to(dtype)
    x, head = (torch.randn(n, 8, device=platform, dtype=dtype, requires_grad=True) for n in (4, 5))
    losses = [
        F.cross_entropy(F.linear(x, head).float(), target, weights.float()).to(dtype),
        ops.cross_entropy(F.linear(x, head), target, weights, variant=variant),
        ops.linear_cross_entropy(x, head, target, class_weight=weights, variant=variant),
    ]
    wanted, *found = ([loss, *torch.autograd.grad(loss, (x, head))] for loss in losses)
    torch.testing.assert_close(found, [wanted] * 2, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("size_average", [None, 0, 1, False, True])
@pytest.mark.parametrize("reduce", [None, 0, 1, False, True])
def test_the_older_arguments_of_a_loss(size_average, reduce):
    args = (torch.randn(5, 7), torch.arange(5), None, size_average, -100, reduce)
    with warnings.catch_warnings(action="ignore"):
        torch.testing.assert_close(ops.cross_entropy(*args), F.cross_entropy(*args))


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("shape", [(0, 5), (0, 0), (2, 0), (2, 5), (2, 5, 0), (0, 5, 3)])
def test_a_loss_with_no_row_that_counts(platform, variant, reduction, smoothing, shape):
    x = torch.zeros(shape, device=platform, requires_grad=True)
    target = torch.full((shape[0], *shape[2:]), -100, device=platform)
    options = {"reduction": reduction, "label_smoothing": smoothing}
    wanted = with_gradients(F.cross_entropy(x, target, **options), x)
    found = with_gradients(ops.cross_entropy(x, target, **options, variant=variant), x)
    torch.testing.assert_close(found, wanted, equal_nan=True)
    if len(shape) == 2:
        operands = (x.new_ones(shape[0], 3), x.new_ones(shape[1], 3), target)
        loss = ops.linear_cross_entropy(*operands, **options, variant=variant)
        torch.testing.assert_close(loss, wanted[0], equal_nan=True)


@pytest.mark.parametrize("op", ["mm", "addmm", "linear"])
def test_an_operand_that_no_gradient_reads_may_change(op):
    def gradients(function):
        leaves = [torch.ones(4, 4, requires_grad=True), torch.ones(4, requires_grad=True)]
        x, bias, frozen = leaves[0] * 1, leaves[1] * 1, torch.arange(16.0).view(4, 4)
        operands = {"mm": (x, frozen), "addmm": (bias, x, frozen), "linear": (x, frozen, bias)}[op]
        x += function(*operands)
        bias *= 2
        return torch.autograd.grad(x.sum() + bias.sum(), leaves)

    theirs = F.linear if op == "linear" else getattr(torch, op)
    torch.testing.assert_close(gradients(getattr(ops, op)), gradients(theirs))
    x, weight = torch.ones(4, 4), torch.ones(4, 4, requires_grad=True)
    y = ops.linear(x, weight)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()

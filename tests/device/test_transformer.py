# SPDX-License-Identifier: Apache-2.0
"""PyTorch's own calls on flagos tensors reach the kernels of a transformer."""

import copy

import pytest
import torch
import torch.nn.functional as F

import flbench
import flbench.flagos
from operator_calls import CALLS, results_and_gradients
from small_models import OPERATORS, loss_and_gradients, small_model, some_tokens

VARIANTS = ["baseline", "optimized", "stock"]
IN_ATEN = ["silu", "log_softmax", "layer_norm", "rms_norm", "cross_entropy", "cross_entropy_each"]
COMPOSITES = ["rms_norm", "cross_entropy"]
pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")


def ran(op):
    return {count.variant for count in flbench.kernel_counts() if count.kernel and count.op == op}


def agree_with_cpu(function, reference, args, tolerance=1e-4, **options):
    moved = [arg.detach().to("flagos").requires_grad_(arg.requires_grad) for arg in args]
    found = results_and_gradients(function, moved, **options)
    exact = results_and_gradients(reference, args, torch.float64, **options)
    for got, wanted in zip(found, exact, strict=True):
        assert (got.device.type, got.dtype) == ("flagos", args[0].dtype)
        assert (got.cpu() - wanted).norm() <= tolerance * wanted.norm()


@pytest.mark.parametrize("name", IN_ATEN)
@pytest.mark.parametrize("forward", VARIANTS)
@pytest.mark.parametrize("backward", VARIANTS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_every_forward_with_every_backward(name, forward, backward, dtype, tolerance):
    call = CALLS[name]
    with flbench.route({call.op: forward, call.op + "_backward": backward}):
        agree_with_cpu(call.theirs, call.theirs, call.arguments("cpu", dtype), tolerance)
    assert ran(call.op) == {forward}
    is_autograds = call.op in COMPOSITES and forward == "stock"
    assert ran(call.op + "_backward") == (set() if is_autograds else {backward})


@pytest.mark.parametrize("name", IN_ATEN)
def test_second_derivatives(name):
    call = CALLS[name]
    agree_with_cpu(call.theirs, call.theirs, call.arguments("cpu", torch.float32), order=2)


@pytest.mark.parametrize("name", IN_ATEN)
def test_the_shipped_routes_in_inference_mode(name):
    call = CALLS[name]
    args = call.arguments("cpu", torch.float32)
    with torch.inference_mode():
        got = call.theirs(*(arg.to("flagos") for arg in args))
        torch.testing.assert_close(got.cpu(), call.theirs(*args))
    assert ran(call.op) == {"optimized"}


@pytest.mark.parametrize("name", CALLS)
def test_library_ops(name):
    call = CALLS[name]
    ours = call.ours(variant="optimized")
    agree_with_cpu(ours, call.theirs, call.arguments("cpu", torch.float32))
    assert ran(call.last_kernel) == {"optimized"}


def test_a_composite_that_declines_keeps_its_gradient(monkeypatch):
    monkeypatch.delenv("FLAGOS_STRICT")
    args = [torch.randn(4, 6, requires_grad=True), torch.rand(4, 6, requires_grad=True)]
    agree_with_cpu(F.cross_entropy, F.cross_entropy, args)
    assert ran("cross_entropy") == {"stock"}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_fused_optimizer(variant):
    model, x = torch.nn.Linear(70, 33), torch.randn(5, 70)

    def trained(device):
        net = copy.deepcopy(model).to(device)
        optimizer = torch.optim.AdamW(net.parameters(), lr=0.01, fused=device == "flagos")
        for _ in range(3):
            optimizer.zero_grad()
            net(x.to(device)).square().sum().backward()
            optimizer.step()
        return [parameter.detach().cpu() for parameter in net.parameters()]

    with flbench.route(adamw=variant):
        torch.testing.assert_close(trained("flagos"), trained("cpu"), rtol=1e-4, atol=1e-4)
    assert ran("adamw") == {variant}


@pytest.mark.parametrize("kind", OPERATORS)
def test_an_accelerated_model(kind):
    plain, inputs = small_model(kind), some_tokens("cpu")
    fast = flbench.accelerate(copy.deepcopy(plain).to("flagos"), quiet=True)
    got = loss_and_gradients(fast, **{name: tensor.to("flagos") for name, tensor in inputs.items()})
    wanted = loss_and_gradients(plain, **inputs)
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-5, check_device=False)
    # Attention's route is `auto`, which leaves a call of this size to PyTorch.
    ours = OPERATORS[kind] - {"scaled_dot_product_attention"}
    assert all(ran(op + "_backward") == {"optimized"} for op in ours)

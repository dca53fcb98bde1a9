# SPDX-License-Identifier: Apache-2.0
"""Layouts, later changes, subclasses and autocast: as on the backing device, whatever the route."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.bias import causal_lower_right

import flbench
import flbench.flagos
from flbench import ops

BACKING = flbench.flagos.PLATFORM
ROUTES = ["auto", "baseline", "optimized", "stock"]
pytestmark = pytest.mark.usefixtures("may_decline")

CALLS = {
    "gelu": lambda f, x: f.gelu(x),
    "silu": lambda f, x: f.silu(x),
    "softmax": lambda f, x: f.softmax(x, -1),
    "softmax of channels": lambda f, x: f.softmax(x, 1),
    "log_softmax": lambda f, x: f.log_softmax(x, -1),
    "layer_norm": lambda f, x: f.layer_norm(x, x.shape[-1:]),
    "rms_norm": lambda f, x: f.rms_norm(x, x.shape[-1:]),
    "rms_norm with a weight": lambda f, x: f.rms_norm(x, x.shape[-1:], x.new_ones(x.shape[-1])),
    "cross_entropy": lambda f, x: f.cross_entropy(x, x.new_ones(2, 5, 16, dtype=torch.long)),
    "cross_entropy of rows": lambda f, x: f.cross_entropy(x[0, 0], x.new_ones(5, dtype=torch.long)),
}


def images(device, dtype=torch.float32):
    values = torch.randn(2, 3, 5, 16, generator=torch.Generator().manual_seed(0))
    return values.to(device, dtype)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", CALLS)
def test_channels_last(name, route):
    with flbench.route(route):
        found, expected = (
            CALLS[name](F, images(device).contiguous(memory_format=torch.channels_last))
            for device in ("flagos", BACKING)
        )
    assert found.stride() == expected.stride()
    torch.testing.assert_close(found.cpu(), expected.cpu())


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", [name for name in CALLS if "softmax" in name or "entropy" in name])
def test_an_input_may_change_before_the_backward(name, route):
    def gradient(device):
        leaf = images(device).requires_grad_()
        x = leaf * 2
        y = CALLS[name](F, x)
        x.mul_(3)
        return torch.autograd.grad(y.square().sum(), leaf)[0].cpu()

    with flbench.route(route):
        torch.testing.assert_close(gradient("flagos"), gradient("cpu"), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("functions", [F, ops], ids=["F", "ops"])
@pytest.mark.parametrize("name", CALLS)
def test_autocast_gives_the_backing_devices_type(name, functions):
    with torch.autocast(BACKING, torch.bfloat16):
        expected = CALLS[name](F, images(BACKING, torch.bfloat16))
    with torch.autocast("flagos", torch.bfloat16):
        found = CALLS[name](functions, images("flagos", torch.bfloat16))
    torch.testing.assert_close(found.cpu(), expected.cpu(), atol=0.02, rtol=0.02)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("functions", [F, ops], ids=["F", "ops"])
def test_a_causal_bias(functions, route):
    q, k, v = (torch.randn(1, 2, tokens, 16) for tokens in (2, 5, 5))
    expected = F.scaled_dot_product_attention(q, k, v, torch.ones(2, 5, dtype=torch.bool).tril(3))
    with flbench.route(route):
        operands = (x.to("flagos") for x in (q, k, v))
        found = functions.scaled_dot_product_attention(*operands, causal_lower_right(2, 5))
    torch.testing.assert_close(found.cpu(), expected)


@pytest.mark.parametrize("route", ["baseline", "optimized"])
@pytest.mark.parametrize("name", CALLS)
def test_transforms(name, route):
    def derivatives(device):
        def call(x):
            return CALLS[name](F, x)

        x = images(device)
        gradient = torch.func.grad(lambda x: call(x).square().sum())
        per_sample = torch.func.vmap(gradient)(torch.stack([x, x / 2]))
        return [y.cpu() for y in (*torch.func.jvp(call, (x,), (x.cos(),)), per_sample)]

    with flbench.route(route):
        torch.testing.assert_close(derivatives("flagos"), derivatives("cpu"), atol=1e-4, rtol=1e-4)

# SPDX-License-Identifier: Apache-2.0
"""torch.compile of what lives on flagos."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor import metrics

import flbench.flagos
from small_models import loss_and_gradients, small_model, some_tokens

pytestmark = pytest.mark.usefixtures("may_decline")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    metrics.reset()


def test_language_model():
    model, inputs = small_model("qwen3").to("flagos"), some_tokens("flagos")
    expected = loss_and_gradients(model, **inputs)
    model.compile(fullgraph=True)
    flbench.reset_kernel_counts()
    found = loss_and_gradients(model, **inputs)
    ran = {row.op for row in flbench.kernel_counts()}
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    assert metrics.generated_kernel_count > 0
    assert not ran & {"aten::mm", "aten::mul.Tensor", "silu"}
    assert "cross_entropy_backward" in ran


def test_convolution_with_buffers_that_change():
    eager = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).to("flagos")
    compiled = copy.deepcopy(eager)
    compiled.compile(fullgraph=True)
    x = torch.randn(4, 3, 8, 8, device="flagos")
    for net in (eager, compiled):
        net(x).square().mean().backward()
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())
    torch.testing.assert_close(compiled[0].weight.grad, eager[0].weight.grad, atol=1e-5, rtol=1e-3)


def test_dynamic_shapes_constants_and_other_devices():
    def function(x, counter):
        counter.add_(1)
        y = x * torch.tensor([1.0, 2.0, 3.0], device="flagos") + torch.arange(3, device="flagos")
        return y, y[1:], y.cpu() + 1, x.shape[0] * 2

    compiled = torch.compile(function, dynamic=True, fullgraph=True)
    counter = torch.zeros((), device="flagos")
    for rows in (4, 9):
        x = torch.randn(rows, 3, device="flagos")
        found = compiled(x, counter)
        torch.testing.assert_close(found, function(x, counter))
        assert found[0][1:].data_ptr() == found[1].data_ptr()
    assert counter.item() == 4


def test_autocast_and_attention():
    def function(x):
        with torch.autocast("flagos", torch.bfloat16):
            return F.scaled_dot_product_attention(x @ x, x, x, is_causal=True)

    x = (torch.randn(2, 2, 16, 16, device="flagos") / 4).requires_grad_()
    ours, eager = (call(x) for call in (torch.compile(function, fullgraph=True), function))
    torch.testing.assert_close(ours, eager)
    ours, eager = (torch.autograd.grad(y.sum(), x) for y in (ours, eager))
    torch.testing.assert_close(ours, eager, atol=0.05, rtol=0.05)


def test_a_view_breaks_the_graph_and_works():
    def function(x):
        return torch.flagos.as_flagos(torch.flagos.as_host(x + 1).neg_())

    assert torch.compile(function)(torch.ones(2, device="flagos")).tolist() == [-2, -2]


def test_a_graph_without_flagos_is_compiled_as_usual():
    assert torch.compile(lambda x: x + 1)(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.gpu
def test_cuda_graphs_mode():
    net = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 1)).to("flagos")
    compiled = torch.compile(net, mode="reduce-overhead")
    for _ in range(4):
        x = torch.randn(4, 8, device="flagos")
        ours, eager = (
            torch.autograd.grad(call(x).sum(), net[0].weight) for call in (compiled, net)
        )
        torch.testing.assert_close(ours, eager)

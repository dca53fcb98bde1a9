# SPDX-License-Identifier: Apache-2.0
"""flbench.ops.adamw against torch.optim, and the harness's handling of an update in place."""

import pytest
import torch

from flbench import ops
from helpers import QUICK, assert_refused, by_variant, flbench, measure, plugin
from operator_calls import OURS

SHAPES = [(33, 70), (0,), (), (2, 3, 4, 5), (4099,)]


def state_for(params):
    zeros = [[torch.zeros_like(p) for p in params] for _ in range(3)]
    return [*zeros, [torch.zeros((), device=p.device) for p in params]]


@pytest.mark.parametrize("variant", [*OURS, "stock"])
@pytest.mark.parametrize("flags", [{}, {"amsgrad": True}, {"maximize": True}])
def test_steps_match_torch_optim(platform, variant, flags):
    torch.manual_seed(0)
    params = [torch.randn(shape, device=platform) for shape in SHAPES]
    params[3] = params[3].contiguous(memory_format=torch.channels_last)
    exact = [p.double().requires_grad_() for p in params]
    optimizer = torch.optim.AdamW(exact, lr=0.1, **flags)
    averages, squares, most, steps = state_for(params)
    for _ in range(4):
        grads = [torch.randn_like(p) for p in params]
        for p, grad in zip(exact, grads, strict=True):
            p.grad = grad.double()
        optimizer.step()
        torch._foreach_add_(steps, 1)
        state = (averages, squares, most if "amsgrad" in flags else [], steps)
        ops.adamw(params, grads, *state, lr=0.1, **flags, variant=variant)
    torch.testing.assert_close(params, [p.float() for p in exact], rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("odd_one", [1, 2])
def test_tensors_need_not_be_laid_out_alike(platform, monkeypatch, odd_one):
    monkeypatch.delenv("FLAGOS_STRICT")
    alike = [torch.rand(6, 9, device=platform) for _ in range(4)]
    unlike = [tensor.clone() for tensor in alike]
    unlike[odd_one] = alike[odd_one].t().contiguous().t()
    for tensors in (alike, unlike):
        ops.adamw(*([tensor] for tensor in tensors), [], [torch.ones((), device=platform)], lr=0.1)
    torch.testing.assert_close(unlike, alike)


def test_there_is_no_backward_to_run():
    assert_refused(flbench("run", "adamw", "--pass", "backward"), "no case")


@pytest.mark.alone
def test_stock_is_skipped_where_it_cannot_run():
    case = ("--shape", "6x9", "--dtype", "f32", "--param", "layout=transposed")
    results = by_variant(measure("adamw", "--platform", "cpu", *case, *QUICK))
    assert (results["optimized"]["status"], results["stock"]["status"]) == ("ok", "skipped")


def test_a_graph_that_saved_a_parameter_finds_out():
    param = torch.ones(3, requires_grad=True)
    loss = param.square().sum()
    averages, squares, _, steps = state_for([param.detach()])
    ops.adamw([param], [torch.ones(3)], averages, squares, [], [steps[0] + 1])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_bad_lists_change_nothing():
    params = [torch.ones(3), torch.ones(4)]
    averages, squares, _, steps = state_for(params)
    with pytest.raises(RuntimeError, match="one for each of 2 parameters"):
        ops.adamw(params, params[:1], averages, squares, [], steps)
    with pytest.raises(RuntimeError, match="parameter 1 has shape"):
        ops.adamw(params, [torch.ones(3)] * 2, averages, squares, [], steps)
    assert all((p == 1).all() for p in params)


@pytest.mark.alone
@pytest.mark.parametrize("timer", ["cold", "hot", "wall"])
def test_every_timer_checks_an_update(platform, timer):
    case = ("--shape", "40x70", "--param", "tensors=3", "--dtype", "f32", "--timer", timer)
    args = ("adamw", "--platform", platform, *case, *QUICK, *plugin("gallery_dishonest"))
    results = by_variant(measure(*args, status=1))
    assert {variant: result["status"] for variant, result in results.items()} == {
        "baseline": "ok",
        "optimized": "ok",
        "stock": "ok",
        "skips_last_tensor": "wrong",
    }

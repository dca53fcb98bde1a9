# SPDX-License-Identifier: Apache-2.0
"""Stock operators on flagos tensors behave as they do on the backing device."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F

import flbench.flagos

BACKING = flbench.flagos.PLATFORM

CALLS = {
    "arithmetic": lambda x: (x * 2 + x.sin()).clamp(min=0.1),
    "cpu_scalar": lambda x: x * torch.tensor(3.0),
    "matmul": lambda x: x @ x.t(),
    "reduction": lambda x: x.sum(0),
    "views": lambda x: x.t()[1:, ::2].reshape(-1).unfold(0, 2, 1),
    "lists": lambda x: torch.cat(x.split(2)[::-1]),
    "indexing": lambda x: x[torch.tensor([3, 0]), 1:][x[:2, 1:] > 0],
    "sort": lambda x: x.sort().values,
    "convolution": lambda x: F.conv1d(x[None], x[:2, :4, None]),
    "layer_norm": lambda x: F.layer_norm(x, (6,)),
    "conjugate": lambda x: torch.complex(x, x + 1).conj().clone().imag,
    "cast": lambda x: x.half().float(),
}


@pytest.mark.parametrize("name", CALLS)
def test_value_and_gradient(name):
    source = torch.randn(4, 6)

    def evaluate(device):
        x = source.to(device, copy=True).requires_grad_()
        y = CALLS[name](x)
        assert y.device.type == device
        y.square().sum().backward()
        return y.detach().cpu(), x.grad.cpu()

    torch.testing.assert_close(evaluate("flagos"), evaluate("cpu"), atol=2e-2, rtol=2e-3)


def test_in_place_reaches_views():
    x = torch.zeros(4, 4, device="flagos")
    row = x[1]
    assert row.add_(2) is row
    assert x.sum().item() == 8


@pytest.mark.skipif(not hasattr(torch.Tensor, "refine_names"), reason="no named tensors")
def test_names_are_kept():
    assert torch.ones(2, 3, device="flagos").refine_names("a", "b").sum("a").names == ("b",)


def test_a_lazy_clone_is_a_copy():
    x = torch.ones(2, device="flagos")
    assert (torch._lazy_clone(x).add_(1).tolist(), x.tolist()) == ([2, 2], [1, 1])


def test_undersized_out_grows():
    out = torch.empty(0, device="flagos")
    assert torch.add(torch.ones(300, device="flagos"), 1, out=out) is out
    assert out.tolist() == [2] * 300


def test_resize_keeps_values():
    x = torch.arange(3, device="flagos")
    assert x.resize_(1000)[:3].tolist() == [0, 1, 2]


def test_save_load_and_deepcopy():
    x = torch.randn(3, 3, device="flagos")
    file = io.BytesIO()
    torch.save(x, file)
    file.seek(0)
    for twin in (torch.load(file), copy.deepcopy(x)):
        assert twin.device == x.device
        assert torch.equal(twin, x)


def test_random_numbers_are_the_on_backing():
    torch.manual_seed(1)
    state = torch.flagos.get_rng_state()
    first = torch.randn(5, device="flagos").cpu()
    torch.flagos.set_rng_state(state)
    assert torch.equal(torch.randn(5, device=BACKING).cpu(), first)


def test_device_module():
    assert torch.flagos.is_available()
    with torch.flagos.device("flagos:0"):
        assert torch.ones(1).flagos().is_flagos
    torch.flagos.synchronize()
    with pytest.raises(ValueError, match="no flagos:99"):
        torch.flagos.set_device(99)


def test_errors_are_the_on_backing():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch.ones(2, 3, device="flagos") @ torch.ones(2, 3, device="flagos")


def test_moving_a_module_keeps_its_weights_tied():
    net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    weight = net[1].weight = net[0].weight
    for device in ("flagos", "cpu"):
        net.to(device)(torch.ones(3, device=device)).sum().backward()
        assert net[0].weight is weight
        assert net[1].weight is weight
        assert weight.device.type == weight.grad.device.type == device

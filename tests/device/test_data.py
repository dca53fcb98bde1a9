# SPDX-License-Identifier: Apache-2.0
"""Data on its way in and out: files, copies, loaders and zero-copy views."""

import copy
import pickle

import pytest
import safetensors.torch
import torch

import flbench.flagos
from flbench.flagos import as_flagos, as_host
from helpers import python

BACKING = flbench.flagos.PLATFORM


def shares(a, b):
    return a.untyped_storage()._cdata == b.untyped_storage()._cdata


def test_shared_storage_survives(tmp_path):
    x = torch.arange(12.0, device="flagos").view(3, 4)
    tensors = {"whole": torch.nn.Parameter(x), "column": x[:, 1]}
    torch.save(tensors, tmp_path / "x.pt")
    loaded = [torch.load(tmp_path / "x.pt", mmap=mmap) for mmap in (False, True)]
    for twin in (*loaded, copy.deepcopy({**tensors, "whole": x})):
        assert shares(twin["whole"], twin["column"])
        assert not shares(twin["whole"], x)
        torch.testing.assert_close(twin, tensors, check_stride=True)
    assert torch.equal(pickle.loads(pickle.dumps(x)), x)

    done = python(f"""
import sys, torch
saved = torch.load({str(tmp_path / "x.pt")!r}, map_location="cpu")
saved["column"].detach().zero_()
print(saved["whole"][2].tolist(), "flbench" in sys.modules)""")
    assert done.stdout.strip() == "[8.0, 0.0, 10.0, 11.0] False", done.stderr


def test_a_cpu_file_loads_onto_the_device(tmp_path):
    torch.save(torch.ones(3), tmp_path / "x.pt")
    assert torch.load(tmp_path / "x.pt", map_location="flagos").is_flagos


def test_safetensors(tmp_path):
    def tied():
        net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)).to("flagos")
        net[1].weight = net[0].weight
        return net

    saved, other, path = tied(), tied(), tmp_path / "net.safetensors"
    safetensors.torch.save_model(saved, path)
    safetensors.torch.load_model(other, path)
    torch.testing.assert_close(other.state_dict(), saved.state_dict())
    torch.testing.assert_close(safetensors.torch.load_file(path, device=0)["0.bias"], saved[0].bias)


def test_pinned_and_non_blocking_copies():
    source = torch.randn(1 << 20).pin_memory()
    assert source[5:].is_pinned()
    assert not source.clone().is_pinned()
    back = (source.to("flagos", non_blocking=True) * 2).to("cpu", non_blocking=True)
    target = torch.empty(1 << 20, pin_memory=True).copy_(source.to("flagos"), non_blocking=True)
    torch.flagos.synchronize()
    assert back.is_pinned()
    assert target.is_pinned()
    assert torch.equal(back, source * 2)
    assert torch.equal(target, source)


def test_loader_with_workers_and_pinning():
    torch.ones(1, device="flagos")
    loader = torch.utils.data.DataLoader(torch.arange(64.0), 8, num_workers=2, pin_memory=True)
    assert sum(batch.to("flagos", non_blocking=True).sum() for batch in loader).item() == 2016


def test_views_share_memory_both_ways():
    x = torch.zeros(4, 6, device="flagos")
    view = as_host(x[1:, ::2])
    assert (view.device.type, view.stride(), view.data_ptr()) == (BACKING, (6, 2), x[1].data_ptr())
    view.fill_(1)
    assert x.sum().item() == 9
    back = as_flagos(view)
    del x, view
    assert back.is_flagos
    assert back.sum().item() == 9


def test_views_keep_lazy_bits_and_work_in_inference_mode():
    z = torch.tensor([1 + 2j], device="flagos")
    with torch.inference_mode():
        assert as_host(z.conj()).item() == 1 - 2j
        assert as_flagos(as_host(z * 2)).item() == 2 + 4j


def test_viewed_memory_cannot_move():
    x = torch.ones(3, device="flagos")
    for tensor in (as_host(x), x):
        with pytest.raises(RuntimeError, match="not resizable"):
            tensor.resize_(1 << 20)


def test_autograd_sees_a_change_through_a_view():
    x = torch.ones(3, device="flagos", requires_grad=True)
    y = x.sin()
    assert not as_host(x).requires_grad
    as_host(x).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


def test_views_refuse_the_wrong_device():
    with pytest.raises(ValueError, match="takes a tensor on flagos"):
        as_host(torch.ones(1))
    with pytest.raises(ValueError, match=f"takes a tensor on {BACKING}"):
        as_flagos(torch.ones(1, device="flagos"))


def test_an_extension_for_the_backing_takes_flagos_tensors():
    @torch.library.custom_op("flbench_test::twice", mutates_args=(), device_types=BACKING)
    def twice(x: torch.Tensor) -> torch.Tensor:
        assert x.device.type == BACKING
        return x * 2

    twice.register_autograd(lambda _, grad: twice(grad))
    x = torch.ones(2, device="flagos", requires_grad=True)
    twice(x).sum().backward()
    assert x.grad.is_flagos
    assert x.grad.tolist() == [2, 2]


@pytest.mark.gpu
def test_triton_on_a_view():
    import triton
    import triton.language as tl

    @triton.jit
    def double(data):
        places = data + tl.arange(0, 128)
        tl.store(places, 2 * tl.load(places))

    x = torch.arange(128.0, device="flagos")
    double[(1,)](as_host(x))
    assert x.tolist() == list(range(0, 256, 2))


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("sparse", lambda x: x.to_sparse()),
        ("sparse", lambda x: x.to_sparse_csr()),
        ("sparse", lambda x: x.cpu().to_sparse().to("flagos")),
        ("sparse", lambda x: torch.sparse_coo_tensor([[0, 1]], x[0], (2,))),
        ("quantized", lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)),
        ("quantized", lambda x: torch.quantize_per_tensor(x.cpu(), 1, 0, torch.qint8).to("flagos")),
        ("nested", lambda x: torch.nested.nested_tensor(list(x)) + 1),
    ],
)
def test_what_is_unsupported_says_so(kind, make):
    with pytest.raises(NotImplementedError, match=f"flagos has no {kind} tensors"):
        make(torch.ones(2, 2, device="flagos"))

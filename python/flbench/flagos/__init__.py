# SPDX-License-Identifier: Apache-2.0
"""Registers the flagos device. This module is also `torch.flagos`.

Import it before any backward pass. From then on, backward works on flagos and cpu tensors, and no
longer on plain cuda ones: PyTorch allows a process one accelerator.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.utils import backend_registration

from flbench import _native

Device = torch.device | str | int | None

PLATFORM: str = _native.call("register_device")
"""The host under the device: "cpu" or "cuda"."""

_ON_GPU = PLATFORM != "cpu"


def _index(device: Device) -> int:
    if device is None or isinstance(device, int):
        index = device
    elif (named := torch.device(device)).type == "flagos":
        index = named.index
    else:
        raise ValueError(f"{device} is not a flagos device; give one such as flagos:0")
    if index is None:
        return current_device()
    if not 0 <= index < device_count():
        raise ValueError(f"there is no flagos:{index}; use 0 to {device_count() - 1}")
    return index


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return not _ON_GPU or bool(torch.cuda.is_initialized())


def device_count() -> int:
    return torch.cuda.device_count() if _ON_GPU else 1


def current_device() -> int:
    return torch.cuda.current_device() if _ON_GPU else 0


def set_device(device: Device) -> None:
    index = _index(device)
    if _ON_GPU:
        torch.cuda.set_device(index)


@contextmanager
def device(device: Device) -> Iterator[None]:
    """Makes a device the current one for a block."""
    previous = current_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(previous)


def synchronize(device: Device = None) -> None:
    index = _index(device)
    if _ON_GPU:
        torch.cuda.synchronize(index)


# Random numbers come from the host's own generators.
def manual_seed(seed: int) -> None:
    if _ON_GPU:
        torch.cuda.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    if _ON_GPU:
        torch.cuda.manual_seed_all(seed)
    else:
        manual_seed(seed)


def get_rng_state(device: Device = None) -> torch.Tensor:
    index = _index(device)
    return torch.cuda.get_rng_state(index) if _ON_GPU else torch.get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    index = _index(device)
    if _ON_GPU:
        torch.cuda.set_rng_state(new_state, index)
    else:
        torch.set_rng_state(new_state)


# PyTorch looks for these by name.
def _lazy_init() -> None:
    if _ON_GPU:
        torch.cuda.init()


def _is_in_bad_fork() -> bool:
    return _ON_GPU and bool(torch.cuda._is_in_bad_fork())


backend_registration.rename_privateuse1_backend("flagos")
torch._register_device_module("flagos", sys.modules[__name__])
backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)

# SPDX-License-Identifier: Apache-2.0
"""The devices: flagos:N is backing device N. Importing this registers them with libtorch."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from flbench import _native

Device = torch.device | str | int | None

PLATFORM: str = _native.call("register_device")
"""PyTorch's name for the backing device under the device: "cpu", or "cuda" for any vendor's GPU."""

ON_GPU = PLATFORM != "cpu"


def index_of(device: Device) -> int:
    """Of a device that exists. None, or a name with no index, means the current one."""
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


def backing_of(device: torch.device) -> torch.device:
    """The device under a flagos one. Any other is returned as it is."""
    if device.type != "flagos":
        return device
    return torch.device(PLATFORM, index_of(device)) if ON_GPU else torch.device("cpu")


def is_available() -> bool:
    return True


def init() -> None:
    if ON_GPU:
        torch.cuda.init()


def is_initialized() -> bool:
    return not ON_GPU or bool(torch.cuda.is_initialized())


def _is_in_bad_fork() -> bool:
    return ON_GPU and bool(torch.cuda._is_in_bad_fork())


def device_count() -> int:
    return torch.cuda.device_count() if ON_GPU else 1


def current_device() -> int:
    return torch.cuda.current_device() if ON_GPU else 0


def set_device(device: Device) -> None:
    index = index_of(device)
    if ON_GPU:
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
    index = index_of(device)
    if ON_GPU:
        torch.cuda.synchronize(index)


@dataclass(frozen=True)
class CpuProperties:
    name: str
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: Device = None) -> Any:
    """A GPU's are torch.cuda's. A CPU's too have name, total_memory and multi_processor_count."""
    index = index_of(device)
    if ON_GPU:
        return torch.cuda.get_device_properties(index)
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return CpuProperties(
        name=model[1] if model else platform.machine(),
        total_memory=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        multi_processor_count=len(os.sched_getaffinity(0)),
    )


def get_device_name(device: Device = None) -> str:
    return str(get_device_properties(device).name)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return not ON_GPU or bool(torch.cuda.is_bf16_supported(including_emulation))


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]

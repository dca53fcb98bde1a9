# SPDX-License-Identifier: Apache-2.0
"""Streams and events: the backing device's, under the device's name. A CPU has one stream, and
its work is over when a call returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import torch

from flbench.flagos._devices import ON_GPU, Device, index_of
from flbench.flagos._devices import device as on_device


class Stream(torch.Stream):
    """As torch.cuda.Stream."""

    def __new__(cls, device: Device = None, priority: int = 0, **identity: int) -> Self:
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, torch.device("flagos", index_of(device)), priority=priority)

    def as_host(self) -> torch.cuda.Stream:
        """The same stream as torch.cuda has it."""
        if not ON_GPU:
            raise RuntimeError("this flagos device is over a CPU, which has no streams")
        cuda = torch._C._autograd.DeviceType.CUDA.value
        return torch.cuda.Stream(
            stream_id=self.stream_id, device_index=self.device_index, device_type=cuda
        )


class _EventKind(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Event) and value.device.type == "flagos"


class Event(metaclass=_EventKind):
    """As torch.cuda.Event. It makes a plain torch.Event, since PyTorch accepts no subclass."""

    def __new__(  # type: ignore[misc]
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> torch.Event:
        return torch.Event(
            "flagos", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess
        )


def _stream_of(index: int, stream_id: int) -> Stream:
    flagos = torch._C._autograd.DeviceType.PrivateUse1.value
    return Stream(stream_id=stream_id, device_index=index, device_type=flagos)


def current_stream(device: Device = None) -> Stream:
    index = index_of(device)
    return _stream_of(index, torch.accelerator.current_stream(index).stream_id)


def default_stream(device: Device = None) -> Stream:
    index = index_of(device)
    return _stream_of(index, torch.cuda.default_stream(index).stream_id if ON_GPU else 0)


def set_stream(stream: torch.Stream) -> None:
    """Also makes its device the current one."""
    torch.accelerator.set_stream(stream)


@contextmanager
def stream(stream: torch.Stream | None) -> Iterator[None]:
    """Makes a stream, and its device, the current ones for a block. None changes nothing."""
    if stream is None:
        yield
        return
    with on_device(stream.device):
        previous = current_stream()
        set_stream(stream)
        try:
            yield
        finally:
            set_stream(previous)


def is_current_stream_capturing() -> bool:
    return ON_GPU and torch.cuda.is_current_stream_capturing()

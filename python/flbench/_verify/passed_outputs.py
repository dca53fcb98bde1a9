# SPDX-License-Identifier: Apache-2.0
"""A function in destination-passing style, which writes into outputs that follow its inputs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flbench._harness.calls import Function

_BAND_BYTES = 512
_POISON = 0xFF
"""A NaN in every float type."""


class PassedOutputs:
    """It is called as one that returns them. They are made before the call, in guard bands."""

    def __init__(
        self,
        function: Function,
        layouts: Sequence[tuple[Sequence[int], torch.dtype]],
        device: torch.device,
        start_as_zeros: bool,
    ) -> None:
        self.function, self.layouts, self.device = function, layouts, device
        self.start_as_zeros = start_as_zeros
        self.__qualname__ = getattr(function, "__name__", "run")
        self.buffers: list[Tensor] = []
        self.ready: list[Tensor] | None = None

    def prepare(self) -> None:
        self.buffers, self.ready = [], []
        for shape, dtype in self.layouts:
            size = math.prod(shape) * dtype.itemsize + 2 * _BAND_BYTES
            buffer = torch.full((size,), _POISON, dtype=torch.uint8, device=self.device)
            inside = buffer[_BAND_BYTES:-_BAND_BYTES]
            if self.start_as_zeros:
                inside.zero_()
            self.buffers.append(buffer)
            self.ready.append(inside.view(dtype).view(tuple(shape)))

    def __call__(self, *args: Any) -> list[Tensor]:
        outputs, self.ready = self.ready, None
        if outputs is None:  # a call that repeats
            make = torch.zeros if self.start_as_zeros else torch.empty
            outputs = [make(tuple(s), dtype=d, device=self.device) for s, d in self.layouts]
        self.function(*args, *outputs)
        return outputs

    def has_overrun(self) -> bool:
        bands = (band for b in self.buffers for band in (b[:_BAND_BYTES], b[-_BAND_BYTES:]))
        return any(bool((band != _POISON).any()) for band in bands)


def guard_outputs(function: Function) -> None:
    """If the function is passed its outputs, those of its next call get guard bands."""
    if isinstance(function, PassedOutputs):
        function.prepare()

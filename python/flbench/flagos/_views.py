# SPDX-License-Identifier: Apache-2.0
"""Zero-copy views between flagos and its backing device, for Triton kernels and CUDA extensions."""

from collections.abc import Callable

import torch


def _view(op: Callable[[torch.Tensor], torch.Tensor], tensor: torch.Tensor) -> torch.Tensor:
    if torch.compiler.is_compiling():  # a graph cannot hold one memory on two devices
        op = torch.compiler.disable(op)
    return op(tensor)


def as_host(tensor: torch.Tensor) -> torch.Tensor:
    """A flagos tensor's memory as a cpu or cuda tensor, outside autograd. It can no longer grow."""
    return _view(lambda source: torch.ops.flagos.as_host.default(source), tensor)


def as_flagos(tensor: torch.Tensor) -> torch.Tensor:
    """A backing tensor's memory as a flagos tensor, outside autograd. It can no longer grow."""
    return _view(lambda source: torch.ops.flagos.as_flagos.default(source), tensor)

# SPDX-License-Identifier: Apache-2.0
"""PyTorch's autocast policy, for the operators of flbench.ops."""

import torch
from torch import Tensor

_ATEN_NAMES = {
    "softmax": "softmax.int",
    "log_softmax": "log_softmax.int",
    "layer_norm": "layer_norm",
    "rms_norm": "rms_norm",
}


def widened_by(dispatch_key: str) -> frozenset[str]:
    """The operators that a device's autocast runs in f32. They differ from release to release."""
    return frozenset(
        op
        for op, aten in _ATEN_NAMES.items()
        if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{aten}", dispatch_key)
    )


WIDENED = {"cpu": widened_by("AutocastCPU"), "cuda": widened_by("AutocastCUDA")}
"""By device type. flbench.flagos adds its own."""


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """The type of PyTorch's own GEMMs on this tensor's device, or None with autocast off."""
    if not torch._C._is_any_autocast_enabled():
        return None
    kind = tensor.device.type
    if kind in WIDENED and torch.is_autocast_enabled(kind):
        return torch.get_autocast_dtype(kind)
    return None


def cast_to(dtype: torch.dtype, *tensors: Tensor | None) -> list[Tensor | None]:
    """Autocast leaves f64 and integers alone."""
    return [
        t.to(dtype) if t is not None and t.is_floating_point() and t.dtype != torch.float64 else t
        for t in tensors
    ]


def cast(first: Tensor, *others: Tensor | None) -> list[Tensor | None]:
    """As autocast casts the operands of PyTorch's own GEMMs."""
    low = autocast_dtype(first)
    return [first, *others] if low is None else cast_to(low, first, *others)


def is_widened(op: str, tensor: Tensor) -> bool:
    """Whether autocast would run PyTorch's own `op` in f32 on this tensor's device."""
    return autocast_dtype(tensor) is not None and op in WIDENED[tensor.device.type]


def widen(op: str, first: Tensor, *others: Tensor | None) -> list[Tensor | None]:
    """As autocast casts the operands of PyTorch's own `op`."""
    return cast_to(torch.float32, first, *others) if is_widened(op, first) else [first, *others]

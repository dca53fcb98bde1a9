# SPDX-License-Identifier: Apache-2.0
"""What autocast asks of the operators that form matrix products."""

import torch
from torch import Tensor


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """The type of PyTorch's own products on this tensor's device, or None with autocast off."""
    kind = tensor.device.type
    if kind in ("cpu", "cuda", "flagos") and torch.is_autocast_enabled(kind):
        return torch.get_autocast_dtype(kind)
    return None


def cast(first: Tensor, *others: Tensor | None) -> list[Tensor | None]:
    """As autocast casts the arguments of PyTorch's own products."""
    tensors = [first, *others]
    low = autocast_dtype(first)
    if low is None:
        return tensors
    return [
        t.to(low) if t is not None and t.is_floating_point() and t.dtype != torch.float64 else t
        for t in tensors
    ]

# SPDX-License-Identifier: Apache-2.0
"""Lets flex_attention take flagos tensors. _inductor.py has its compiled form."""

from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._higher_order_ops.flex_attention import flex_attention, flex_attention_backward
from torch.nn.attention import flex_attention as entry_points

from flbench.ops._autocast import cast

_AUTOCAST = DispatchKey.AutocastPrivateUse1  # type: ignore[attr-defined]


def _under_autocast(query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
    operands = cast(query, key, value)
    with torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(_AUTOCAST)):
        return flex_attention(*operands, *args, **kwargs)  # type: ignore[arg-type]


def install() -> None:
    """PyTorch 2.16 knows of PrivateUse1 devices here, and 2.11 does not."""
    if flex_attention.has_kernel_for_dispatch_key(_AUTOCAST):
        return
    flex_attention.py_impl(_AUTOCAST)(_under_autocast)
    flex_attention_backward.fallthrough(_AUTOCAST)
    validate_as_usual = entry_points._validate_device

    def validate_device(query: Tensor, key: Tensor, value: Tensor) -> None:
        if query.device.type != "flagos":
            validate_as_usual(query, key, value)

    entry_points._validate_device = validate_device

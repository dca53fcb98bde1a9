# SPDX-License-Identifier: Apache-2.0
"""Tells the tensors that a kernel may read from those that only PyTorch's functions understand.

A subclass says what it means by overriding those functions, and its storage may hold nothing. So
an operator that PyTorch has a function for calls that. The others are decomposed by
ops_spec/common/decomposition.h.
"""

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from flbench import _native

# The last two stand for plain tensors while a graph is traced.
_PLAIN_TYPES = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)


def is_plain(tensor: Tensor) -> bool:
    return type(tensor) in _PLAIN_TYPES and not tensor.is_nested and tensor.layout == torch.strided


def declines(op: str, variant: str | None, *operands: Tensor | None) -> bool:
    """Whether an operand is not plain. That is a decline: counted, or in strict mode raised."""
    for operand in operands:
        if operand is not None and not is_plain(operand):
            if isinstance(operand, Tensor) and not torch.compiler.is_compiling():
                reason = "an operand is a tensor subclass, or is nested or sparse"
                device = operand.device.type
                _native.call(
                    "decline", {"op": op, "variant": variant, "device": device, "reason": reason}
                )
            return True
    return False


def is_transformed() -> bool:
    """Whether a torch.func transform or forward-mode autograd is in force."""
    return (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )

# SPDX-License-Identifier: Apache-2.0
"""Tells the tensors that a kernel may read from those that only PyTorch's functions understand.

A subclass says what it means by overriding those functions, and its storage may hold nothing. So
an operator that PyTorch has a function for calls that. The others are decomposed by
ops_spec/common/decomposition.h.
"""

from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from flbench import _native
from flbench._specs import UNBUILT, spec_of

# The last two stand for plain tensors while a graph is traced.
_PLAIN_TYPES = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)


def is_plain(tensor: Tensor) -> bool:
    return type(tensor) in _PLAIN_TYPES and not tensor.is_nested and tensor.layout == torch.strided


def is_causal_bias(mask: object) -> bool:
    """By name, since importing torch.nn.attention.bias takes seconds."""
    kind = type(mask)
    return kind.__name__ == "CausalBias" and kind.__module__ == "torch.nn.attention.bias"


def alignment_of(bias: Any, query: Tensor, key: Tensor) -> str | None:
    """The `align` of the causal band that a CausalBias stands for. None if it was made for other
    lengths, and so is an error or broadcasts."""
    if bias.variant.name == "UPPER_LEFT" or bias.seq_len_q == bias.seq_len_kv:
        return "top_left"
    fits = (bias.seq_len_q, bias.seq_len_kv) == (query.size(-2), key.size(-2))
    return "bottom_right" if fits else None


def declines(op: str, variant: str | None, *operands: Tensor | None) -> bool:
    """Whether an operand is not plain. That is a decline: counted, or in strict mode raised."""
    if op in UNBUILT:
        spec_of(op)  # which says how to build it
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

# SPDX-License-Identifier: Apache-2.0
"""What accelerate() puts into one module."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn


class Swap(NamedTuple):
    operator: str
    forward: Callable[..., Any]
    """Takes the module first. It is a plain function, so that the model can still be pickled."""


class SwappedForward(partial[Any]):
    """A Swap's function bound to its module. A deep copy is bound to the module's copy."""

    operator: str
    __signature__: inspect.Signature


def own_forward(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return type(module).forward(module, *args, **kwargs)


def keeps_type(input: torch.Tensor, *parameters: torch.Tensor | None) -> bool:
    """Whether PyTorch too would work in the input's type: autocast widens some operators to f32."""
    if any(p is not None and p.dtype != input.dtype for p in parameters):
        return False
    return input.dtype == torch.float32 or not torch.is_autocast_enabled(input.device.type)


def can_be_bypassed(module: nn.Module) -> bool:
    """Whether nobody would notice if a fused operator used its weights and never called it."""
    hooks = (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
    )
    forward = vars(module).get("forward")
    return (
        not any(hooks)
        and (forward is None or isinstance(forward, SwappedForward))
        and all(type(p) is nn.Parameter for p in module.parameters(recurse=False))
    )

# SPDX-License-Identifier: Apache-2.0
"""Swaps for torch.nn's own modules. A subclass may compute something else, and is left alone."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from flbench import ops
from flbench._accelerate.swap import Swap, keeps_type, own_forward
from flbench.ops._autocast import is_widened


def _copy_if_saved(input: torch.Tensor) -> torch.Tensor:
    """For an input that our backward reads and PyTorch's does not, so that the caller may still
    change it in place. A compiled graph chooses for itself what to save."""
    is_saved = input.requires_grad and torch.is_grad_enabled()
    return input.clone() if is_saved and not torch.compiler.is_compiling() else input


def _gelu(module: nn.GELU, input: torch.Tensor) -> torch.Tensor:
    return ops.gelu(input, module.approximate)


def _silu(module: nn.SiLU, input: torch.Tensor) -> torch.Tensor:
    return ops.silu(input, module.inplace)


def _softmax(module: nn.Softmax | nn.LogSoftmax, input: torch.Tensor) -> Any:
    if module.dim is None or not keeps_type(input):
        return own_forward(module, input)
    return (ops.softmax if isinstance(module, nn.Softmax) else ops.log_softmax)(input, module.dim)


def _suits_norm(op: str, input: torch.Tensor, *parameters: torch.Tensor | None) -> bool:
    """The kernels take parameters of the input's type or f32, unless autocast widens the input."""
    types = {p.dtype for p in parameters if p is not None}
    is_mixed = types == {torch.float32} and input.element_size() == 2
    return keeps_type(input, *parameters) or (is_mixed and not is_widened(op, input))


def _layer_norm(module: nn.LayerNorm, input: torch.Tensor) -> Any:
    if not _suits_norm("layer_norm", input, module.weight, module.bias):
        return own_forward(module, input)
    return ops.layer_norm(input, module.normalized_shape, module.weight, module.bias, module.eps)


def _rms_norm(module: nn.RMSNorm, x: torch.Tensor) -> Any:
    if not _suits_norm("rms_norm", x, module.weight):
        return own_forward(module, x)
    if x.is_cpu and x.element_size() == 2:  # of which PyTorch saves an f32 copy
        x = _copy_if_saved(x)
    return ops.rms_norm(x, module.normalized_shape, module.weight, module.eps)


def _cross_entropy(module: nn.CrossEntropyLoss, input: torch.Tensor, target: torch.Tensor) -> Any:
    if not keeps_type(input, module.weight):
        return own_forward(module, input, target)
    return ops.cross_entropy(
        _copy_if_saved(input),
        target,
        module.weight,
        ignore_index=module.ignore_index,
        reduction=module.reduction,
        label_smoothing=module.label_smoothing,
    )


def _as_functional(operator: str, forward: Callable[..., Any]) -> Swap:
    return Swap(operator, forward, (f"torch.nn.functional:{operator}",))


_SWAPS: dict[type, Swap] = {
    nn.GELU: _as_functional("gelu", _gelu),
    nn.SiLU: _as_functional("silu", _silu),
    nn.Softmax: _as_functional("softmax", _softmax),
    nn.LogSoftmax: _as_functional("log_softmax", _softmax),
    nn.LayerNorm: _as_functional("layer_norm", _layer_norm),
    nn.RMSNorm: _as_functional("rms_norm", _rms_norm),
    nn.CrossEntropyLoss: _as_functional("cross_entropy", _cross_entropy),
}


def find(module: nn.Module) -> Swap | None:
    if type(module) is nn.SiLU and module.inplace:
        return None
    return _SWAPS.get(type(module))

# SPDX-License-Identifier: Apache-2.0
"""Swaps for torch.nn's own modules. A subclass may compute something else, and is left alone."""

from typing import Any

import torch
from torch import nn

from flbench import ops
from flbench._swap import Swap, keeps_type, own_forward


def _gelu(module: nn.GELU, input: torch.Tensor) -> torch.Tensor:
    return ops.gelu(input, module.approximate)


def _silu(module: nn.SiLU, input: torch.Tensor) -> torch.Tensor:
    return ops.silu(input)


def _softmax(module: nn.Softmax | nn.LogSoftmax, input: torch.Tensor) -> Any:
    if module.dim is None or not keeps_type(input):
        return own_forward(module, input)
    return (ops.softmax if isinstance(module, nn.Softmax) else ops.log_softmax)(input, module.dim)


def _layer_norm(module: nn.LayerNorm, input: torch.Tensor) -> Any:
    if not keeps_type(input, module.weight, module.bias):
        return own_forward(module, input)
    return ops.layer_norm(input, module.normalized_shape, module.weight, module.bias, module.eps)


def _rms_norm(module: nn.RMSNorm, x: torch.Tensor) -> Any:
    if not keeps_type(x, module.weight):
        return own_forward(module, x)
    return ops.rms_norm(x, module.normalized_shape, module.weight, module.eps)


def _cross_entropy(module: nn.CrossEntropyLoss, input: torch.Tensor, target: torch.Tensor) -> Any:
    if not keeps_type(input, module.weight):
        return own_forward(module, input, target)
    return ops.cross_entropy(
        input,
        target,
        module.weight,
        ignore_index=module.ignore_index,
        reduction=module.reduction,
        label_smoothing=module.label_smoothing,
    )


_SWAPS: dict[type, Swap] = {
    nn.GELU: Swap("gelu", _gelu),
    nn.SiLU: Swap("silu", _silu),
    nn.Softmax: Swap("softmax", _softmax),
    nn.LogSoftmax: Swap("log_softmax", _softmax),
    nn.LayerNorm: Swap("layer_norm", _layer_norm),
    nn.RMSNorm: Swap("rms_norm", _rms_norm),
    nn.CrossEntropyLoss: Swap("cross_entropy", _cross_entropy),
}


def find(module: nn.Module) -> Swap | None:
    if type(module) is nn.SiLU and module.inplace:
        return None
    return _SWAPS.get(type(module))

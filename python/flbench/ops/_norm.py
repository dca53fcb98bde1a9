# SPDX-License-Identifier: Apache-2.0
"""The norms of flbench.ops."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from flbench.ops._autocast import is_widened, widen
from flbench.ops._direct import direct, direct_pair
from flbench.ops._operator import operator
from flbench.ops._subclasses import declines

__all__ = ["add_rms_norm", "gated_rms_norm", "layer_norm", "rms_norm"]


def layer_norm(
    input: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
    *,
    variant: str | None = None,
) -> torch.Tensor:
    """As torch.nn.functional.layer_norm."""
    if (
        done := direct("layer_norm", input, normalized_shape, weight, bias, eps, variant)
    ) is not None:
        return done
    if declines("layer_norm", variant, input, weight, bias):
        return F.layer_norm(input, normalized_shape, weight, bias, eps)
    source, weight, bias = widen("layer_norm", input, weight, bias)
    result: torch.Tensor = torch.ops.flbench.layer_norm.default(
        source, normalized_shape, weight, bias, eps, variant=variant
    )[0]
    return result


def rms_norm(
    input: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    eps: float | None = None,
    *,
    variant: str | None = None,
) -> torch.Tensor:
    """As torch.nn.functional.rms_norm."""
    if (done := direct("rms_norm", input, normalized_shape, weight, eps, variant)) is not None:
        return done
    if declines("rms_norm", variant, input, weight):
        return F.rms_norm(input, list(normalized_shape), weight, eps)
    source, weight = widen("rms_norm", input, weight)
    result: torch.Tensor = torch.ops.flbench.rms_norm.default(
        source, normalized_shape, weight, eps, variant=variant
    )[0]
    return result


def add_rms_norm(
    input: torch.Tensor,
    residual: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    eps: float | None = None,
    *,
    variant: str | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """rms_norm of input + residual, and that sum, which is the next layer's residual."""
    both = direct_pair("add_rms_norm", input, residual, normalized_shape, weight, eps, variant)
    if both is not None:
        return both
    if declines("add_rms_norm", variant, input, residual, weight):
        total = input + residual
        return F.rms_norm(total, list(normalized_shape), weight, eps), total
    if is_widened("rms_norm", input) and not input.dtype == residual.dtype == torch.float32:
        total = input + residual
        return rms_norm(total, normalized_shape, weight, eps, variant=variant), total
    normalized, total, _ = torch.ops.flbench.add_rms_norm.default(
        input, residual, normalized_shape, weight, eps, variant=variant
    )
    return normalized, total


@operator
def gated_rms_norm(
    input: torch.Tensor,
    gate: torch.Tensor,
    weight: torch.Tensor | None = None,
    eps: float = 1e-6,
    *,
    variant: str | None = None,
) -> torch.Tensor:
    """rms_norm(input) * silu(gate), normalized along the last dimension."""
    return F.rms_norm(input, input.shape[-1:], weight, eps) * F.silu(gate)

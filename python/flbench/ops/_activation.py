# SPDX-License-Identifier: Apache-2.0
"""The activations and gated units of flbench.ops."""

import torch
import torch.nn.functional as F

from flbench.ops import _compositions
from flbench.ops._direct import direct
from flbench.ops._operator import operator
from flbench.ops._subclasses import declines

__all__ = ["geglu", "gelu", "silu", "swiglu"]


def gelu(
    input: torch.Tensor, approximate: str = "none", *, variant: str | None = None
) -> torch.Tensor:
    """As torch.nn.functional.gelu."""
    if (done := direct("gelu", input, approximate, variant)) is not None:
        return done
    if declines("gelu", variant, input):
        return F.gelu(input, approximate=approximate)
    result: torch.Tensor = torch.ops.flbench.gelu.default(
        input, approximate=approximate, variant=variant
    )
    return result


def silu(input: torch.Tensor, inplace: bool = False, *, variant: str | None = None) -> torch.Tensor:
    """As torch.nn.functional.silu. In place, the result is copied back."""
    if not inplace and (done := direct("silu", input, variant)) is not None:
        return done
    if declines("silu", variant, input):
        return F.silu(input, inplace)
    source = input.clone() if inplace and input.requires_grad else input
    result: torch.Tensor = torch.ops.flbench.silu.default(source, variant=variant)
    return input.copy_(result) if inplace else result


@operator
def swiglu(gate: torch.Tensor, up: torch.Tensor, *, variant: str | None = None) -> torch.Tensor:
    """silu(gate) * up"""
    return F.silu(gate) * up


def geglu(
    gate: torch.Tensor, up: torch.Tensor, approximate: str = "none", *, variant: str | None = None
) -> torch.Tensor:
    """gelu(gate, approximate) * up"""
    if (done := direct("geglu", gate, up, approximate, variant)) is not None:
        return done
    if declines("geglu", variant, gate, up):
        return _compositions.geglu(gate, up, approximate)
    result: torch.Tensor = torch.ops.flbench.geglu.default(
        gate, up, approximate=approximate, variant=variant
    )
    return result

# SPDX-License-Identifier: Apache-2.0
"""The GEMMs of flbench.ops."""

import torch
import torch.nn.functional as F
from torch import Tensor

from flbench.ops import _compositions
from flbench.ops._autocast import cast
from flbench.ops._direct import direct
from flbench.ops._subclasses import declines

__all__ = ["addmm", "bmm", "grouped_mm", "linear", "linear_act", "linear_swiglu", "mm", "scaled_mm"]


def mm(input: Tensor, mat2: Tensor, *, variant: str | None = None) -> Tensor:
    """As torch.mm."""
    if (done := direct("mm", input, mat2, variant)) is not None:
        return done
    if declines("mm", variant, input, mat2):
        return torch.mm(input, mat2)
    result: Tensor = torch.ops.flbench.mm.default(*cast(input, mat2), variant=variant)
    return result


def addmm(
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
    variant: str | None = None,
) -> Tensor:
    """As torch.addmm."""
    if (done := direct("addmm", input, mat1, mat2, beta, alpha, variant)) is not None:
        return done
    if declines("addmm", variant, input, mat1, mat2):
        return torch.addmm(input, mat1, mat2, beta=beta, alpha=alpha)
    result: Tensor = torch.ops.flbench.addmm.default(
        *cast(input, mat1, mat2), beta=beta, alpha=alpha, variant=variant
    )
    return result


def bmm(input: Tensor, mat2: Tensor, *, variant: str | None = None) -> Tensor:
    """As torch.bmm."""
    if (done := direct("bmm", input, mat2, variant)) is not None:
        return done
    if declines("bmm", variant, input, mat2):
        return torch.bmm(input, mat2)
    result: Tensor = torch.ops.flbench.bmm.default(*cast(input, mat2), variant=variant)
    return result


def linear(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, *, variant: str | None = None
) -> Tensor:
    """As torch.nn.functional.linear."""
    if (done := direct("linear", input, weight, bias, variant)) is not None:
        return done
    if declines("linear", variant, input, weight, bias):
        return F.linear(input, weight, bias)
    result: Tensor = torch.ops.flbench.linear.default(*cast(input, weight, bias), variant=variant)
    return result


def linear_act(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    approximate: str = "none",
    *,
    variant: str | None = None,
) -> Tensor:
    """gelu(linear(input, weight, bias), approximate)"""
    if (done := direct("linear_act", input, weight, bias, approximate, variant)) is not None:
        return done
    if declines("linear_act", variant, input, weight, bias):
        return _compositions.linear_act(input, weight, bias, approximate)
    result: Tensor = torch.ops.flbench.linear_act.default(
        *cast(input, weight, bias), approximate=approximate, variant=variant
    )
    return result


def linear_swiglu(
    input: Tensor, gate_weight: Tensor, up_weight: Tensor, *, variant: str | None = None
) -> Tensor:
    """silu(linear(input, gate_weight)) * linear(input, up_weight)"""
    if (done := direct("linear_swiglu", input, gate_weight, up_weight, variant)) is not None:
        return done
    if declines("linear_swiglu", variant, input, gate_weight, up_weight):
        return _compositions.linear_swiglu(input, gate_weight, up_weight)
    result: Tensor = torch.ops.flbench.linear_swiglu.default(
        *cast(input, gate_weight, up_weight), variant=variant
    )
    return result


def grouped_mm(mat_a: Tensor, mat_b: Tensor, offs: Tensor, *, variant: str | None = None) -> Tensor:
    """As torch.nn.functional.grouped_mm, for [tokens, k] by [experts, k, n].

    Expert g has the rows from offs[g - 1] to offs[g], which are int32. Any rows after the last
    expert's are unspecified.
    """
    result: Tensor = torch.ops.flbench.grouped_mm.default(
        *cast(mat_a, mat_b), offs, variant=variant
    )
    return result


def scaled_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: torch.dtype = torch.bfloat16,
    *,
    variant: str | None = None,
) -> Tensor:
    """(mat_a @ mat_b) * scale_a * scale_b + bias, of float8_e4m3fn matrices, as torch._scaled_mm.

    Each scale is one float32, or [m, 1] of them for mat_a and [1, n] for mat_b.
    """
    result: Tensor = torch.ops.flbench.scaled_mm.default(
        mat_a, mat_b, scale_a, scale_b, bias, out_dtype, variant=variant
    )
    return result

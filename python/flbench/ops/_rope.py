# SPDX-License-Identifier: Apache-2.0
"""The rotary position embedding of flbench.ops."""

import torch

from flbench.ops import _compositions
from flbench.ops._direct import direct
from flbench.ops._subclasses import declines

__all__ = ["rope"]


def rope(
    input: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, *, variant: str | None = None
) -> torch.Tensor:
    """Rotary position embedding: input * cos + rotate_half(input) * sin, as Llama has it.

    The tables broadcast against the input, so for [batch, heads, tokens, channels] they are
    [tokens, channels] or [batch, 1, tokens, channels]. If they are narrower, only that many of the
    first channels turn. Types are promoted as by the formula.
    """
    if declines("rope", variant, input, cos, sin):
        return _compositions.rope(input, cos, sin)
    if not input.dtype == cos.dtype == sin.dtype:
        dtype = torch.promote_types(input.dtype, torch.promote_types(cos.dtype, sin.dtype))
        input, cos, sin = input.to(dtype), cos.to(dtype), sin.to(dtype)
    if (done := direct("rope", input, cos, sin, variant)) is not None:
        return done
    result: torch.Tensor = torch.ops.flbench.rope.default(input, cos, sin, variant=variant)
    return result

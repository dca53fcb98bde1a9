# SPDX-License-Identifier: Apache-2.0
"""The softmax operators of flbench.ops."""

import torch
import torch.nn.functional as F

from flbench.ops._autocast import widen
from flbench.ops._direct import direct
from flbench.ops._subclasses import declines

__all__ = ["log_softmax", "softmax"]


def softmax(
    input: torch.Tensor, dim: int, dtype: torch.dtype | None = None, *, variant: str | None = None
) -> torch.Tensor:
    """As torch.softmax."""
    if dtype is None and (done := direct("softmax", input, dim, False, variant)) is not None:
        return done
    if declines("softmax", variant, input):
        return F.softmax(input, dim, dtype=dtype)
    source = widen("softmax", input)[0] if dtype is None else input.to(dtype)
    result: torch.Tensor = torch.ops.flbench.softmax.default(source, dim, variant=variant)
    return result


def log_softmax(
    input: torch.Tensor, dim: int, dtype: torch.dtype | None = None, *, variant: str | None = None
) -> torch.Tensor:
    """As torch.log_softmax."""
    if dtype is None and (done := direct("log_softmax", input, dim, False, variant)) is not None:
        return done
    if declines("log_softmax", variant, input):
        return F.log_softmax(input, dim, dtype=dtype)
    source = widen("log_softmax", input)[0] if dtype is None else input.to(dtype)
    result: torch.Tensor = torch.ops.flbench.log_softmax.default(source, dim, variant=variant)
    return result

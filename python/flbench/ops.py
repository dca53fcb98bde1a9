# SPDX-License-Identifier: Apache-2.0
"""Operators on cpu, cuda or flagos tensors, with autograd and PyTorch's own arguments.

`variant` chooses the kernel of one call and of its backward. Without it the routes decide, and
the default is "optimized".
"""

import torch

import flbench._native  # noqa: F401  (defines torch.ops.flbench)

__all__ = ["gelu", "softmax"]


def gelu(
    input: torch.Tensor, approximate: str = "none", *, variant: str | None = None
) -> torch.Tensor:
    """As torch.nn.functional.gelu."""
    result: torch.Tensor = torch.ops.flbench.gelu.default(
        input, approximate=approximate, variant=variant
    )
    return result


def softmax(
    input: torch.Tensor, dim: int, dtype: torch.dtype | None = None, *, variant: str | None = None
) -> torch.Tensor:
    """As torch.softmax."""
    source = input if dtype is None else input.to(dtype)
    result: torch.Tensor = torch.ops.flbench.softmax.default(source, dim, variant=variant)
    return result

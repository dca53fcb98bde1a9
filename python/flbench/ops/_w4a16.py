# SPDX-License-Identifier: Apache-2.0
"""The linear layer of flbench.ops that has 4-bit weights."""

import torch
import torch.nn.functional as F
from torch import Tensor

from flbench.ops._autocast import cast
from flbench.ops._direct import direct
from flbench.ops._operator import add_composition
from flbench.ops._w4a16_packing import PackedWeight

__all__ = ["linear_w4a16"]


def linear_w4a16(
    input: Tensor, weight: PackedWeight, bias: Tensor | None = None, *, variant: str | None = None
) -> Tensor:
    """linear(input, weight, bias), for a weight from one of the pack_ functions."""
    if input.shape[-1:] != (weight.in_features,):
        raise ValueError(
            f"linear_w4a16: the input is {list(input.shape)}; give [..., {weight.in_features}]"
        )
    if weight.order is not None:
        input = input.index_select(-1, weight.order)
    x, scales, bias = cast(input, weight.scales, bias)
    args = (x, weight.codes, scales, weight.zeros, bias, weight.out_features, weight.group_size)
    if (done := direct("linear_w4a16", *args, weight.format, variant)) is not None:
        return done
    result: Tensor = torch.ops.flbench.linear_w4a16.default(*args, weight.format, variant=variant)
    return result


def _composed(
    input: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    bias: Tensor | None,
    out_features: int,
    group_size: int,
    format: str = "int4",
) -> Tensor:
    columns = torch.arange(input.shape[-1], device=input.device)
    shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=input.device).view(2, 2, 2)
    nibbles = codes.view(*codes.shape[:3], 8, 4, 4, 1, 1, 1) >> shifts & 15
    nibbles = nibbles.permute(0, 2, 8, 3, 1, 5, 7, 4, 6).flatten(4).flatten(0, 3)
    values = nibbles[:out_features, : len(columns)].to(input.dtype)

    def for_each_weight(of_groups: Tensor) -> Tensor:
        return of_groups.mT.flatten(0, 1)[:out_features, columns // group_size]

    if format == "mxfp4":
        size = values % 8
        values = (size / 2).maximum(size - 2).maximum(2 * size - 8) * (1 - 2 * (values // 8))
    else:
        values = values - (8 if zeros is None else for_each_weight(zeros))
    return F.linear(input, values * for_each_weight(scales), bias)


add_composition("linear_w4a16", _composed)

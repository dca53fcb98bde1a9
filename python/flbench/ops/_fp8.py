# SPDX-License-Identifier: Apache-2.0
"""The block-scaled fp8 operators of flbench.ops."""

import torch
import torch.nn.functional as F
from torch import Tensor

from flbench.ops._operator import operator

__all__ = ["blockwise_scaled_mm", "quantize_fp8", "rms_norm_quantize_fp8", "swiglu_quantize_fp8"]


def _spread(scales: Tensor, block_rows: int, like: Tensor) -> Tensor:
    """A block's scale for each element."""
    if block_rows > 1:
        scales = scales.repeat_interleave(block_rows, -2)[..., : like.shape[-2], :]
    return scales.repeat_interleave(128, -1)[..., : like.shape[-1]]


def _quantized(values: Tensor, block_rows: int, power_of_two: bool) -> tuple[Tensor, Tensor]:
    sizes = F.pad(values.abs().float(), (0, -values.shape[-1] % 128))
    largest = sizes.unflatten(-1, (sizes.shape[-1] // 128, 128)).amax(-1)
    if block_rows > 1:
        largest = F.pad(largest, (0, 0, 0, -values.shape[-2] % block_rows))
        largest = largest.unflatten(-2, (largest.shape[-2] // block_rows, block_rows)).amax(-2)
    scales = largest.clamp_min(2.0**-100) / 448
    if power_of_two:
        scales = scales.double().log2().ceil().exp2().float()
    return (values / _spread(scales, block_rows, values)).to(torch.float8_e4m3fn), scales


@operator
def quantize_fp8(
    input: Tensor, block_rows: int = 1, power_of_two: bool = False, *, variant: str | None = None
) -> tuple[Tensor, Tensor]:
    """float8_e4m3fn codes, and a float32 scale for each block of 128 columns by `block_rows`.

    A value is its code times its scale. `block_rows` is 1 for activations and 128 for weights.
    """
    return _quantized(input, block_rows, power_of_two)


@operator
def rms_norm_quantize_fp8(
    input: Tensor,
    weight: Tensor,
    eps: float = 1e-6,
    power_of_two: bool = False,
    *,
    variant: str | None = None,
) -> tuple[Tensor, Tensor]:
    """quantize_fp8 of the RMS norm along the last dimension."""
    return _quantized(F.rms_norm(input, input.shape[-1:], weight, eps), 1, power_of_two)


@operator
def swiglu_quantize_fp8(
    gate: Tensor, up: Tensor, power_of_two: bool = False, *, variant: str | None = None
) -> tuple[Tensor, Tensor]:
    """quantize_fp8 of silu(gate) * up."""
    return _quantized(F.silu(gate) * up, 1, power_of_two)


@operator
def blockwise_scaled_mm(
    input: Tensor,
    weight: Tensor,
    input_scale: Tensor,
    weight_scale: Tensor,
    bias: Tensor | None = None,
    offs: Tensor | None = None,
    out_dtype: torch.dtype = torch.bfloat16,
    *,
    variant: str | None = None,
) -> Tensor:
    """linear(input, weight, bias) of float8_e4m3fn codes [m, k] and [n, k], with their scales.

    The input has a scale for each 1x128 block, and the weight for each 128x128 block. With the
    int32 `offs`, the weight, its scales and the bias have a first dimension of experts, and expert
    e has the rows from offs[e - 1] to offs[e]. Rows after the last get zeros.
    """
    rows = input.float() * _spread(input_scale, 1, input)
    if offs is None:
        product = rows @ (weight.float() * _spread(weight_scale, 128, weight)).T
        return (product if bias is None else product + bias).to(out_dtype)
    *parts, rest = rows.tensor_split(offs.tolist())
    for e, part in enumerate(parts):
        product = part @ (weight[e].float() * _spread(weight_scale[e], 128, weight)).T
        parts[e] = product if bias is None else product + bias[e]
    return torch.cat([*parts, rest.new_zeros(len(rest), weight.shape[1])]).to(out_dtype)

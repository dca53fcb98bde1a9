# SPDX-License-Identifier: Apache-2.0
"""The gated unit in Triton. A program takes one block; the compiler lays out its threads."""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from chapters.ch14_compilers.chapter import CUBIC, SLOPE

BLOCK, WARPS = 1024, 4


def _kernel(
    gates: tl.tensor,
    ups: tl.tensor,
    results: tl.tensor,
    count: tl.tensor,
    slope: tl.constexpr,
    cubic: tl.constexpr,
    block: tl.constexpr,
) -> None:
    places = tl.program_id(0) * block + tl.arange(0, block)
    is_inside = places < count
    gate, up = tl.load(gates + places, is_inside), tl.load(ups + places, is_inside)
    # (1 + tanh(z)) / 2 is sigmoid(2 z).
    gelu = gate * tl.sigmoid(2 * slope * (gate + cubic * gate * gate * gate))
    tl.store(results + places, gelu * up, is_inside)


def make_gated_unit() -> Callable[[Tensor, Tensor], Tensor]:
    """Each compiles afresh at its first call."""
    kernel: Any = triton.jit(_kernel)

    def gated_unit(gate: Tensor, up: Tensor) -> Tensor:
        result, count = torch.empty_like(gate), gate.numel()
        grid = (triton.cdiv(count, BLOCK),)
        kernel[grid](gate, up, result, count, SLOPE, CUBIC, BLOCK, num_warps=WARPS)
        return result

    return gated_unit

# SPDX-License-Identifier: Apache-2.0
"""Softmax, step 4: the same plan in Triton, with a backward.

flbench run softmax --kernel examples/tutorial/in_triton.py --shape 16384x4096 --dtype bf16
"""

from typing import Any

import torch
import triton
import triton.language as tl

WIDEST = 16384


@triton.jit
def forward_kernel(x: tl.tensor, y: tl.tensor, width: tl.tensor, block: tl.constexpr) -> None:
    columns = tl.arange(0, block)
    places = tl.program_id(0).to(tl.int64) * width + columns
    row = tl.load(x + places, columns < width, -float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row))
    tl.store(y + places, powers * (1 / tl.sum(powers)), columns < width)


@triton.jit
def backward_kernel(
    dy: tl.tensor, y: tl.tensor, dx: tl.tensor, width: tl.tensor, block: tl.constexpr
) -> None:
    columns = tl.arange(0, block)
    places = tl.program_id(0).to(tl.int64) * width + columns
    grads = tl.load(dy + places, columns < width, 0).to(tl.float32)
    shares = tl.load(y + places, columns < width, 0).to(tl.float32)
    tl.store(dx + places, shares * (grads - tl.sum(grads * shares)), columns < width)


def launch(kernel: Any, *inputs: torch.Tensor) -> torch.Tensor:
    result = inputs[0].new_empty(inputs[0].shape)
    width = result.shape[-1]
    if result.numel() > 0:
        grid = (result.numel() // width,)
        kernel[grid](
            *(t.contiguous() for t in inputs), result, width, triton.next_power_of_2(width)
        )
    return result


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        y = launch(forward_kernel, x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> torch.Tensor:
        return launch(backward_kernel, dy, *ctx.saved_tensors)


def softmax(x: torch.Tensor) -> Any:
    """It takes no `dim`, so flbench skips the cases along another dimension."""
    if x.shape[-1] > WIDEST:
        raise NotImplementedError("the row is too wide for a block's registers")
    return Softmax.apply(x)

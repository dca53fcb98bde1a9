# SPDX-License-Identifier: Apache-2.0
"""Launches every GPU kernel on awkward shapes, for compute-sanitizer to watch."""

import itertools

import torch

import flbench

WIDTHS = [1, 3, 513, 3584, 50257, 393216, *(2**n + d for n in range(3, 18) for d in (0, 1, 8))]


def inputs(dtype):
    def new(*shape):
        return torch.ones(*shape, dtype=dtype, device="cuda")

    for width in WIDTHS:
        yield new(3, width), -1
    yield new(3 * 1024 + 1)[1:].view(3, 1024), -1
    yield new(2 * 70001 + 1)[1:].view(2, 70001), -1
    yield new(32, 48).t(), -1
    yield new(6, 1040)[:, :1024], -1
    yield new(6, 2048)[:, ::2], -1
    yield new(6, 1).expand(6, 1024), -1
    for shape in [(3, 5, 2), (2, 1000, 3), (2, 21, 256), (1, 600, 130)]:
        yield new(*shape), 1


ops = torch.ops.flbench
dtypes = [torch.float32, torch.float16, torch.bfloat16]
for dtype, variant in itertools.product(dtypes, ["baseline", "optimized"]):
    for x, dim in inputs(dtype):
        for form in ("none", "tanh"):
            y = ops.gelu(x, approximate=form, variant=variant)
            ops.gelu_backward(x, y, approximate=form, variant=variant)
        ops.softmax_backward(x, ops.softmax(x, dim, variant=variant), dim, dtype, variant=variant)
torch.cuda.synchronize()
print("ran:", *sorted({count.kernel for count in flbench.kernel_counts()}))

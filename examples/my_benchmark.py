# SPDX-License-Identifier: Apache-2.0
"""A benchmark of Python functions, in workers and with rounds:

flbench run scaled_sum --plugin examples/my_benchmark.py
flbench run scaled_sum --plugin examples/my_benchmark.py --shape 4096..65536 --dtype bf16
"""

import torch

import flbench


def two_passes(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a + 0.5 * b


def one_pass(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.add(a, b, alpha=0.5)


def make_args(shape: tuple[int, ...], dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randn(shape, dtype=dtype), torch.randn(shape, dtype=dtype)


flbench.define_benchmark(
    "scaled_sum",
    {"baseline": two_passes, "optimized": one_pass},
    reference=two_passes,
    make_args=make_args,
    shape=[(1 << 16,), (1 << 20,)],
    nbytes=lambda a, b: 3 * a.nbytes,
    flops=lambda a, b: 2 * a.numel(),
)

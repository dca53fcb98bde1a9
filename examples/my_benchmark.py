# SPDX-License-Identifier: Apache-2.0
"""A benchmark of Python functions, in workers and with rounds:

flbench run scaled_sum --plugin examples/my_benchmark.py
"""

import torch

import flbench


def two_passes(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a + 0.5 * b


def one_pass(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.add(a, b, alpha=0.5)


for elements in (1 << 16, 1 << 20):
    flbench.define_benchmark(
        "scaled_sum",
        {"baseline": two_passes, "optimized": one_pass},
        (torch.randn(elements), torch.randn(elements)),
        reference=two_passes,
        nbytes=3 * 4 * elements,
        flops=2 * elements,
    )

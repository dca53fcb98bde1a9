# SPDX-License-Identifier: Apache-2.0
"""The timer of the scripts that compare kernels on a CUDA GPU.

A time is the median of 30 calls, each on a cold, clean L2 and behind a spinning kernel that hides
the launch. Rivals take turns.
"""

import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

Function = Callable[..., Tensor]


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def microseconds(calls: dict[str, Callable[[], object]], count: int = 30) -> dict[str, float]:
    flush = torch.zeros(1 << 26, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(5 + count):
        for name, call in calls.items():
            flush.sum()  # it only reads, and so leaves clean lines
            torch.cuda._sleep(4_000_000)
            start.record()
            call()
            end.record()
            end.synchronize()
            samples[name].append(1000 * start.elapsed_time(end))
    return {name: statistics.median(times[5:]) for name, times in samples.items()}


def forward_of(function: Function, tensors: Sequence[Tensor]) -> Callable[[], object]:
    return partial(function, *tensors)


def backward_of(function: Function, tensors: Sequence[Tensor]) -> Callable[[], object]:
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    out = function(*leaves)
    return partial(torch.autograd.grad, out, leaves, torch.randn_like(out), retain_graph=True)


def run_studies(*functions: Callable[[], None]) -> None:
    """Those that the command line names, or all."""
    studies = {study.__name__: study for study in functions}
    if unknown := set(sys.argv[1:]) - set(studies):
        sys.exit(f"unknown study {min(unknown)!r}; choose from {', '.join(studies)}")
    print(torch.cuda.get_device_name())
    for chosen in sys.argv[1:] or studies:
        studies[chosen]()

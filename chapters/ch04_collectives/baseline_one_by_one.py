# SPDX-License-Identifier: Apache-2.0
"""An all-reduce for each gradient. Each pays a full round of messages for a few kilobytes."""

import torch
import torch.distributed as dist

import flbench
from chapters.ch04_collectives.chapter import NAME, Averaging


def average(gradients: list[torch.Tensor], group: "dist.ProcessGroup") -> int:
    for gradient in gradients:
        dist.all_reduce(gradient, group=group)
    torch._foreach_div_(gradients, group.size())
    return len(gradients)


class OneByOne(Averaging):
    method = "baseline_one_by_one"


flbench.register_benchmark(NAME, "baseline", OneByOne)

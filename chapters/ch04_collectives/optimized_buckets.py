# SPDX-License-Identifier: Apache-2.0
"""Gradients are packed into buckets, as DistributedDataParallel does. A bucket's all-reduce runs
while the next is packed. The copies in and out are timed too."""

import torch
import torch.distributed as dist

import flbench
from chapters.ch04_collectives.chapter import NAME, Averaging

BUCKET_BYTES = 4 << 20


def average(gradients: list[torch.Tensor], group: "dist.ProcessGroup") -> int:
    per_bucket = max(BUCKET_BYTES // gradients[0].nbytes, 1)
    under_way = []
    for first in range(0, len(gradients), per_bucket):
        members = gradients[first : first + per_bucket]
        bucket = torch.cat(members)
        under_way.append((members, bucket, dist.all_reduce(bucket, group=group, async_op=True)))
    for members, bucket, work in under_way:
        work.wait()
        torch._foreach_copy_(members, bucket.div_(group.size()).chunk(len(members)))
    return len(under_way)


class Buckets(Averaging):
    method = "optimized_buckets"


flbench.register_benchmark(NAME, "optimized", Buckets)

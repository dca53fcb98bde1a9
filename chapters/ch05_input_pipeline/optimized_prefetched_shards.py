# SPDX-License-Identifier: Apache-2.0
"""A shard holds a batch, so one read serves it. Threads then read ahead of the model."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

import flbench
from chapters.ch05_input_pipeline.chapter import NAME, Scoring, read_into

READERS, AHEAD = 2, 4


class Shards(Scoring):
    def batches(self) -> Iterator[Tensor]:
        for path in self.files:
            yield read_into(torch.empty(self.batch_shape, dtype=torch.uint8), path).to(self.device)


class PrefetchedShards(Scoring):
    def batches(self) -> Iterator[Tensor]:
        reading = deque[Future[Tensor]]()
        with ThreadPoolExecutor(READERS) as readers:
            for number in range(len(self.files) + AHEAD):
                if number < len(self.files):
                    # PyTorch does not reuse pinned memory until its copy to the GPU has ended.
                    pinned = self.weight.is_cuda
                    batch = torch.empty(self.batch_shape, dtype=torch.uint8, pin_memory=pinned)
                    reading.append(readers.submit(read_into, batch, self.files[number]))
                if number >= AHEAD:
                    yield reading.popleft().result().to(self.device, non_blocking=True)


flbench.register_benchmark(NAME, "shards", Shards)
flbench.register_benchmark(NAME, "optimized", PrefetchedShards)

# SPDX-License-Identifier: Apache-2.0
"""Each sample is a file, and is read when its batch is due."""

from collections.abc import Iterator

import torch
from torch import Tensor

import flbench
from chapters.ch05_input_pipeline.chapter import NAME, Scoring, read_into


class SmallFiles(Scoring):
    samples_in_file = 1

    def batches(self) -> Iterator[Tensor]:
        for first in range(0, len(self.files), self.count("batch")):
            batch = torch.empty(self.batch_shape, dtype=torch.uint8)
            for number, sample in enumerate(batch, first):
                read_into(sample, self.files[number])
            yield batch.to(self.device)


flbench.register_benchmark(NAME, "baseline", SmallFiles)

# SPDX-License-Identifier: Apache-2.0
"""The device waits while the host collates a batch, reads a loss or writes a checkpoint."""

import torch

import flbench
from chapters.ch01_goodput.chapter import NAME, Training, train_step


class Stalling(Training):
    def run(self) -> None:
        losses = []
        for step, samples in enumerate(self.order):
            if self.is_due(step):
                self.save(self.weights.cpu())
            # As a DataLoader does with a data set that gives one sample at a time.
            batch = torch.stack([self.data[sample] for sample in samples.tolist()])
            losses.append(train_step(self.weights, batch).item())
        self.results = [torch.tensor(losses)]


flbench.register_benchmark(NAME, "baseline", Stalling)

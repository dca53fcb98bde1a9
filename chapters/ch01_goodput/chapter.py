# SPDX-License-Identifier: Apache-2.0
"""A loop trains an autoencoder by SGD, logs every loss, and saves a checkpoint now and then."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import torch
from torch import Tensor

import flbench
from chapters.common.counts import with_counts
from chapters.common.program import Program
from chapters.common.values import normal_values

NAME = "ch01_goodput"
LEARNING_RATE = 0.02
BATCHES = 4
"""In the data set."""


def train_step(weights: Tensor, batch: Tensor) -> Tensor:
    """Updates both layers' weights in place, and returns the loss."""
    layers = [weight.detach().requires_grad_() for weight in weights]
    loss: Tensor = (torch.tanh(batch @ layers[0]) @ layers[1] - batch).square().sum() / (
        2 * len(batch)
    )
    for weight, gradient in zip(weights, torch.autograd.grad(loss, layers), strict=True):
        weight.sub_(gradient, alpha=LEARNING_RATE)
    return loss.detach()


class Training(Program):
    summary = "a training loop that stalls against one that keeps the device busy"

    @classmethod
    def standard_params(cls, device: torch.device) -> dict[str, list[object]]:
        width, batch = (256, 512) if device.type == "cpu" else (2048, 4096)
        return {"width": [width], "batch": [batch], "steps": [24], "checkpoint_every": [8]}

    @classmethod
    def checked(cls, params: dict[str, str], device: torch.device) -> dict[str, str]:
        return with_counts(params, width=1 << 13, batch=1 << 14, steps=256, checkpoint_every=256)

    def setup(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        super().setup()
        self.path = Path(self.folder.name, "checkpoint")
        draw = torch.Generator().manual_seed(0)
        size = (self.count("steps"), self.count("batch"))
        self.order = torch.randint(BATCHES * size[1], size, generator=draw)
        self.useful_ms: list[float] = []

    def teardown(self) -> None:
        self.folder.cleanup()

    def _time_bare_steps(self) -> float:
        weights, batch = self.weights.clone(), self.data[self.order[0]]
        train_step(weights, batch).item()
        start = time.perf_counter()
        losses = [train_step(weights, batch) for _ in self.order]
        losses[-1].item()
        return 1e3 * (time.perf_counter() - start)

    def _drawn(self) -> tuple[Tensor, Tensor]:
        width, samples = self.count("width"), BATCHES * self.count("batch")
        weights = normal_values(self.inputs, 0, 2 * width**2, self.device) / width**0.5
        data = normal_values(self.inputs, 1, samples * width, self.device)
        return weights.view(2, width, width), data.view(samples, width)

    def draw(self) -> None:
        self.weights, self.data = self._drawn()
        # Between the calls, so that a drift in the machine's speed affects both alike.
        self.useful_ms.append(self._time_bare_steps())

    def is_due(self, step: int) -> bool:
        """Whether a checkpoint comes before this step."""
        return step % self.count("checkpoint_every") == 0

    def save(self, on_host: Tensor) -> None:
        """It returns once the checkpoint would survive a crash."""
        fresh = self.path.with_suffix(".new")
        with fresh.open("wb") as file:
            file.write(on_host.numpy().data)
            file.flush()
            os.fsync(file.fileno())
        fresh.replace(self.path)

    def outputs(self) -> list[Tensor]:
        if not self.results:
            return []
        saved = torch.from_file(str(self.path), size=self.weights.numel(), dtype=torch.float32)
        return [*self.results, self.weights, saved.view_as(self.weights).clone()]

    def reference(self) -> list[flbench.Expected]:
        weights, data = (tensor.double() for tensor in self._drawn())
        losses, saved = [], weights
        for step, samples in enumerate(self.order):
            saved = weights.clone() if self.is_due(step) else saved
            losses.append(train_step(weights, data[samples]))
        # Each step rounds the weights once more.
        share = (32 + len(losses)) * torch.finfo(torch.float32).eps
        values = (torch.stack(losses).cpu(), weights, saved.cpu())
        return [flbench.Expected(value, share * value.abs().max().item()) for value in values]

    def metrics(self) -> dict[str, float]:
        useful_ms = statistics.median(self.useful_ms)
        return {"goodput.useful_ms": useful_ms, "goodput.samples": self.order.numel()}

# SPDX-License-Identifier: Apache-2.0
"""Small images are read from storage, a batch at a time, and a model scores each."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

import flbench
from chapters.common.counts import with_counts
from chapters.common.program import Program
from chapters.common.values import normal_values

NAME = "ch05_input_pipeline"
SAMPLE_BYTES = 64 * 64 * 3


def read_into(target: Tensor, path: Path) -> Tensor:
    with path.open("rb") as file:
        file.readinto(target.numpy().data)
    return target


def score(batch: Tensor, weight: Tensor) -> Tensor:
    return ((batch.to(weight.dtype) / 255) @ weight).relu().sum(1)


class Scoring(Program):
    summary = "a file for each sample, read in turn, against prefetched shards"

    @property
    def samples_in_file(self) -> int:
        return self.count("batch")

    def batches(self) -> Iterator[Tensor]:
        """Each as [batch, SAMPLE_BYTES], on the device."""
        raise TypeError("a variant needs batches()")

    @classmethod
    def standard_params(cls, device: torch.device) -> dict[str, list[object]]:
        hidden = 64 if device.type == "cpu" else 4096
        return {"batches": [16], "batch": [128], "hidden": [hidden]}

    @classmethod
    def checked(cls, params: dict[str, str], device: torch.device) -> dict[str, str]:
        return with_counts(params, batches=128, batch=1024, hidden=1 << 14)

    def setup(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        super().setup()
        self.waits: list[float] = []
        self.shares: list[float] = []
        self.batch_shape = (self.count("batch"), SAMPLE_BYTES)
        size = (self.count("batches") * self.count("batch"), SAMPLE_BYTES)
        draw = torch.Generator().manual_seed(0)
        self.images = torch.randint(256, size, generator=draw, dtype=torch.uint8)
        self.files: list[Path] = []
        for number, part in enumerate(self.images.split(self.samples_in_file)):
            self.files.append(Path(self.folder.name, str(number)))
            self.files[-1].write_bytes(part.numpy().data)

    def teardown(self) -> None:
        self.folder.cleanup()

    def _drawn(self) -> Tensor:
        values = normal_values(self.inputs, 0, SAMPLE_BYTES * self.count("hidden"), self.device)
        return values.view(SAMPLE_BYTES, -1)

    def draw(self) -> None:
        """It also evicts the files from the page cache, as a data set larger than memory would."""
        self.weight = self._drawn()
        for path in self.files:
            with path.open("rb") as file:
                if not self.waits:
                    os.fsync(file.fileno())  # Linux evicts only what it has written.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def run(self) -> None:
        scores, waited = [], 0.0
        start = asked = time.perf_counter()
        for batch in self.batches():
            waited += time.perf_counter() - asked
            scores.append(score(batch, self.weight))
            asked = time.perf_counter()
        self.results = [torch.cat(scores)]
        self.waits.append(1e3 * waited)
        self.shares.append(waited / (time.perf_counter() - start))

    def reference(self) -> list[flbench.Expected]:
        images, weight = self.images.to(self.device), self._drawn().double()
        tolerance = torch.finfo(torch.float32).eps * score(images, weight.abs())
        return [flbench.Expected(score(images, weight), tolerance)]

    def metrics(self) -> dict[str, float]:
        return {
            "storage.files": len(self.files),
            "storage.read_bytes": self.images.nbytes,
            "storage.wait_ms": statistics.median(self.waits),
            "storage.wait_pct": 100 * statistics.median(self.shares),
        }

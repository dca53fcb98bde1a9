# SPDX-License-Identifier: Apache-2.0
"""Every rank has many small gradients, and all need their averages."""

from contextlib import ExitStack
from typing import ClassVar

import torch
import torch.distributed as dist

import flbench
from chapters.ch04_collectives.job import job
from chapters.ch04_collectives.rank import CPU, METHODS, Command, Rank
from chapters.common.counts import with_counts
from chapters.common.values import normal_values

NAME = "ch04_collectives"


class Averaging(flbench.Benchmark):
    summary = "many small all-reduces against buckets, on torch.distributed"
    timer = "wall"
    method: ClassVar[str]

    # A process has one default group, so a case's variants share a job.
    users: ClassVar[set["Averaging"]] = set()
    ending: ClassVar[ExitStack] = ExitStack()
    leader: ClassVar[Rank]

    @classmethod
    def standard_params(cls, device: torch.device) -> dict[str, list[object]]:
        ranks = torch.cuda.device_count() if device.type == "cuda" else 2
        return {"ranks": [ranks], "tensors": [256], "elements": [8192]}

    @classmethod
    def checked(cls, params: dict[str, str], device: torch.device) -> dict[str, str]:
        params = with_counts(params, ranks=64, tensors=1 << 16, elements=1 << 28)
        if device.type == "cuda" and int(params["ranks"]) > torch.cuda.device_count():
            raise ValueError(
                f"NCCL needs a GPU for each of {params['ranks']} ranks; give fewer, or use Gloo "
                "with --platform cpu"
            )
        return params

    def setup(self) -> None:
        is_nccl = self.device.type == "cuda"
        if not dist.is_available() or (is_nccl and not dist.is_nccl_available()):
            raise NotImplementedError("this PyTorch has no collectives for the platform")
        ranks, tensors, elements = (int(self.params[n]) for n in ("ranks", "tensors", "elements"))
        if not self.users:
            Averaging.leader = self.ending.enter_context(
                job((ranks, tensors, elements), self.device)
            )
        self.users.add(self)
        self.kernel = f"{type(self).__name__}, on {'NCCL' if is_nccl else 'Gloo'}"

    def prepare(self, inputs: flbench.Inputs) -> None:
        self.inputs, self.has_run = inputs, False
        self.leader.step(Command.FILL, *inputs)

    def run(self) -> None:
        self.leader.step(Command.AVERAGE, METHODS.index(self.method))
        self.has_run, self.collectives = True, self.leader.collectives

    def outputs(self) -> list[torch.Tensor]:
        """Every rank's."""
        if not self.has_run:
            return []
        self.leader.step(Command.GATHER)
        return [self.leader.gathered]

    def expected(self) -> list[flbench.Expected]:
        ranks, total = self.leader.gathered.shape
        drawn = torch.stack(
            [normal_values(self.inputs, r, total, CPU) for r in range(ranks)]
        ).double()
        tolerance = torch.finfo(torch.float32).eps * drawn.abs().sum(0)
        return [flbench.Expected(drawn.mean(0).expand(ranks, -1), tolerance)]

    def metrics(self) -> dict[str, float]:
        return {
            "distributed.world_size": self.leader.ranks,
            "distributed.bytes_transferred": self.leader.gathered[0].nbytes,
            "distributed.collectives": self.collectives,
        }

    def teardown(self) -> None:
        self.users.discard(self)
        if not self.users:
            self.ending.close()

# SPDX-License-Identifier: Apache-2.0
"""One rank of the job. The harness's worker is rank 0, and torchrun starts this file as the others.

The harness decides how often to call and in what order, so rank 0 broadcasts each command, and
every rank carries it out.
"""

import importlib
import os
import sys
import threading
from collections.abc import Callable
from datetime import timedelta
from enum import IntEnum
from typing import Any

import torch
import torch.distributed as dist

from chapters.common.values import normal_values
from flbench import Inputs

Average = Callable[[list[torch.Tensor], "dist.ProcessGroup"], int]
"""Averages the tensors in place over the group's ranks, and says how many collectives that took."""

METHODS = ("baseline_one_by_one", "optimized_buckets")
CPU = torch.device("cpu")


class Command(IntEnum):
    FILL, AVERAGE, GATHER, STOP = range(4)


def open_store(path: str) -> Any:
    """Where the ranks find each other."""
    return dist.FileStore(path)  # type: ignore[attr-defined]


class Rank:
    def __init__(
        self, store: Any, rank: int, sizes: tuple[int, int, int], device: torch.device
    ) -> None:
        self.rank, self.device = rank, device
        self.ranks, tensors, elements = sizes
        dist.init_process_group(
            "gloo", store=store, rank=rank, world_size=self.ranks, timeout=timedelta(minutes=5)
        )
        if device.type == "cuda":
            torch.cuda.set_device(device)
        self.group = dist.new_group(backend="nccl" if device.type == "cuda" else "gloo")
        self.gradients = [torch.zeros(elements, device=device) for _ in range(tensors)]
        self.methods: list[Average] = [
            importlib.import_module(f"chapters.ch04_collectives.{name}").average for name in METHODS
        ]
        self.collectives = 0
        self.gathered = torch.empty(self.ranks, tensors * elements)

    def step(self, *words: int) -> Command:
        """Rank 0 gives a command and its numbers, and the others nothing."""
        message = torch.tensor([*words, 0, 0, 0, 0][:4])
        dist.broadcast(message, 0)
        command, *numbers = message.tolist()
        if command == Command.FILL:
            values = normal_values(Inputs(*numbers), self.rank, self.gathered.shape[1], CPU)
            parts = values.to(self.device).chunk(len(self.gradients))
            torch._foreach_copy_(self.gradients, parts)
            self.gradients[-1][0].item()  # waits for the device
            dist.barrier()  # so that no rank starts late
        elif command == Command.AVERAGE:
            self.collectives = self.methods[numbers[0]](self.gradients, self.group)
        elif command == Command.GATHER:
            rows = list(self.gathered) if self.rank == 0 else None
            dist.gather(torch.cat(self.gradients).cpu(), rows, 0)
        else:
            dist.destroy_process_group()
        return Command(command)


def _end_with_leader() -> None:
    """Rank 0 holds the other end of standard input. If it is killed, no timeout is waited out."""
    os.read(0, 1)
    os._exit(1)


def follow(path: str, tensors: str, elements: str, first_device: str) -> None:
    threading.Thread(target=_end_with_leader, daemon=True).start()
    rank, ranks = 1 + int(os.environ["RANK"]), 1 + int(os.environ["WORLD_SIZE"])
    device = torch.device(first_device)
    if device.type == "cuda":
        device = torch.device("cuda", (device.index + rank) % torch.cuda.device_count())
    store = open_store(path)
    store.add("started", 1)
    follower = Rank(store, rank, (ranks, int(tensors), int(elements)), device)
    while follower.step() != Command.STOP:
        pass


if __name__ == "__main__":
    follow(*sys.argv[1:])

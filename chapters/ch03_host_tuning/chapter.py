# SPDX-License-Identifier: Apache-2.0
"""A worker for each core sums rows of a large table in host memory, as in a recommender."""

import mmap
import os
import resource
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import flbench
from chapters.common.counts import with_counts
from chapters.common.program import Program

NAME = "ch03_host_tuning"
WIDTH = 16
"""A row is one cache line."""
BAGS, BAG = 256, 256
"""A batch's sums, and the rows in each. Long calls take the interpreter's lock less often."""
VALUES = 251
"""Each element is its index modulo this, so fp32 adds them exactly."""


class Lookups(Program):
    summary = "a host's default threads, placement and pages against tuned ones"

    def start_worker(self, core: int) -> None:
        """Runs on a worker's own thread, before its first batch."""

    def advise(self, memory: mmap.mmap) -> None:
        """Runs before the table's pages are touched."""

    @classmethod
    def standard_params(cls, device: torch.device) -> dict[str, list[object]]:
        return {"table_mib": [512], "batches": [8], "workers": [min(torch.get_num_threads(), 16)]}

    @classmethod
    def checked(cls, params: dict[str, str], device: torch.device) -> dict[str, str]:
        return with_counts(params, table_mib=1 << 13, batches=256, workers=64)

    def setup(self) -> None:
        self.workers: list[ThreadPoolExecutor] = []
        super().setup()
        self.switches: list[int] = []
        memory = mmap.mmap(-1, self.count("table_mib") << 20, mmap.MAP_PRIVATE)
        self.advise(memory)
        table = torch.frombuffer(memory, dtype=torch.float32)
        cycle = torch.arange(VALUES, dtype=torch.float32).repeat(1024)
        for part in table.split(len(cycle)):
            part.copy_(cycle[: len(part)])
        self.table = table.view(-1, WIDTH)
        self.offsets = torch.arange(BAGS) * BAG

        cores, threads = sorted(os.sched_getaffinity(0)), torch.get_num_threads()
        self.threads = 0
        for number in range(self.count("workers")):
            worker = ThreadPoolExecutor(1)
            self.workers.append(worker)
            worker.submit(torch.get_num_threads).result()  # A thread's first call sets its count.
            worker.submit(self.start_worker, cores[number % len(cores)]).result()
            self.threads += worker.submit(torch.get_num_threads).result()
            torch.set_num_threads(threads)  # A worker's setting is also the default of new threads.

    def teardown(self) -> None:
        for worker in self.workers:
            worker.shutdown()

    def _drawn(self) -> Tensor:
        draw = torch.Generator().manual_seed(hash(self.inputs))
        size = (len(self.workers), self.count("batches"), BAGS, BAG)
        return torch.randint(len(self.table), size, generator=draw)

    def draw(self) -> None:
        self.rows = self._drawn().flatten(2)

    def _work(self, batches: Tensor) -> Tensor:
        sums = [F.embedding_bag(rows, self.table, self.offsets, mode="sum") for rows in batches]
        return torch.stack(sums)

    def run(self) -> None:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
        jobs = [w.submit(self._work, own) for w, own in zip(self.workers, self.rows, strict=True)]
        self.results = [torch.stack([job.result() for job in jobs]).to(self.device)]
        self.switches.append(resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw - before)

    def reference(self) -> list[flbench.Expected]:
        first = (self._drawn().to(self.device) * WIDTH % VALUES).short()
        sums = [((first + column) % VALUES).sum(-1) for column in range(WIDTH)]
        return [flbench.Expected(torch.stack(sums, -1).double())]

    def _huge_page_bytes(self) -> float:
        with Path("/proc/self/smaps").open() as smaps:
            is_table = False
            for name, *rest in map(str.split, smaps):
                if not name.endswith(":"):
                    start, end = (int(address, 16) for address in name.split("-"))
                    is_table = start <= self.table.data_ptr() < end
                elif is_table and name == "AnonHugePages:":
                    return min(int(rest[0]) << 10, self.table.nbytes)
        return float("nan")

    def metrics(self) -> dict[str, float]:
        return {
            "host.lookups": self.rows.numel(),
            "host.threads": self.threads,
            "host.cores": len(os.sched_getaffinity(0)),
            "host.preemptions": statistics.median(self.switches),
            "host.huge_pages_pct": 100 * self._huge_page_bytes() / self.table.nbytes,
        }

# SPDX-License-Identifier: Apache-2.0
"""Three settings, each on top of the one before."""

import mmap
import os

import torch

import flbench
from chapters.ch03_host_tuning.chapter import NAME, Lookups


class OneThreadEach(Lookups):
    def start_worker(self, core: int) -> None:
        torch.set_num_threads(1)


class Pinned(OneThreadEach):
    def start_worker(self, core: int) -> None:
        super().start_worker(core)
        os.sched_setaffinity(0, {core})  # On Linux, 0 is the calling thread.


class OnHugePages(Pinned):
    def advise(self, memory: mmap.mmap) -> None:
        try:
            memory.madvise(mmap.MADV_HUGEPAGE)
        except OSError as error:
            raise NotImplementedError("it needs a Linux with transparent huge pages") from error


flbench.register_benchmark(NAME, "threads", OneThreadEach)
flbench.register_benchmark(NAME, "affinity", Pinned)
flbench.register_benchmark(NAME, "optimized", OnHugePages)

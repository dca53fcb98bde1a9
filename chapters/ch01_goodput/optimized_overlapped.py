# SPDX-License-Identifier: Apache-2.0
"""A batch is one gather, the losses stay on the device, and a thread writes the checkpoints."""

from concurrent.futures import Future, ThreadPoolExecutor

import torch

import flbench
from chapters.ch01_goodput.chapter import NAME, Training, train_step


class Overlapped(Training):
    def setup(self) -> None:
        super().setup()
        width = self.count("width")
        self.snapshot = torch.empty(2, width, width, pin_memory=self.device.type == "cuda")

    def _save_once(self, copied: torch.cuda.Event | None) -> None:
        if copied is not None:
            copied.synchronize()
        self.save(self.snapshot)

    def run(self) -> None:
        losses = []
        saving: Future[None] | None = None
        with ThreadPoolExecutor(1) as writer:
            for step, samples in enumerate(self.order.to(self.device)):
                if self.is_due(step):
                    if saving is not None:
                        saving.result()  # which has the snapshot until it ends
                    self.snapshot.copy_(self.weights, non_blocking=True)
                    on_gpu = self.weights.is_cuda
                    copied = torch.cuda.current_stream().record_event() if on_gpu else None
                    saving = writer.submit(self._save_once, copied)
                losses.append(train_step(self.weights, self.data.index_select(0, samples)))
            if saving is not None:
                saving.result()
        self.results = [torch.stack(losses).cpu()]


flbench.register_benchmark(NAME, "optimized", Overlapped)

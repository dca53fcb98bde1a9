# SPDX-License-Identifier: Apache-2.0
"""Three steps, each on top of the one before."""

import torch

import flbench
from chapters.ch20_end_to_end.chapter import NAME, Step, step


class FusedLayers(Step):
    keeps_logits = True

    def setup(self) -> None:
        super().setup()
        flbench.accelerate(self.model, keep_logits=self.keeps_logits, quiet=True)


class FusedLoss(FusedLayers):
    keeps_logits = False


class Captured(FusedLoss):
    """A CPU has no launches to save, so there the step runs as it is."""

    def setup(self) -> None:
        super().setup()
        self.graph = torch.cuda.CUDAGraph() if self.tokens.is_cuda else None
        if self.graph is None:
            self.kernel = FusedLoss.__name__
            return
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step(self.model, self.tokens)  # Libraries set themselves up in their first call.
        with torch.cuda.graph(self.graph, stream=stream):
            self.captured = step(self.model, self.tokens)

    def run(self) -> None:
        if self.graph is None:
            return super().run()
        self.graph.replay()
        self.results = self.captured


flbench.register_benchmark(NAME, "fused_layers", FusedLayers)
flbench.register_benchmark(NAME, "fused_loss", FusedLoss)
flbench.register_benchmark(NAME, "optimized", Captured)

# SPDX-License-Identifier: Apache-2.0
"""Each request has the model to itself, so every token pays for a whole pass over the weights."""

import flbench
from chapters.ch16_batching.chapter import NAME, Queue
from chapters.common.inference.server import Server


class OneAtATime(Queue):
    def setup(self) -> None:
        super().setup()
        self.server = Server(self.decoder, 1, self.longest)


flbench.register_benchmark(NAME, "baseline", OneAtATime)

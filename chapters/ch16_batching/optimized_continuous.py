# SPDX-License-Identifier: Apache-2.0
"""Several requests share each pass. One that ends gives up its slot and its pages, and the next in
the queue joins the very next step."""

import flbench
from chapters.ch16_batching.chapter import NAME, Queue
from chapters.common.inference.server import Server


class Continuous(Queue):
    def setup(self) -> None:
        super().setup()
        self.server = Server(self.decoder, int(self.params["batch"]), self.longest)


flbench.register_benchmark(NAME, "optimized", Continuous)

# SPDX-License-Identifier: Apache-2.0
"""A new prompt is computed whole, in the next step. Everyone else's next token waits for it."""

import flbench
from chapters.ch17_prefill_decode.chapter import NAME, Interruption
from chapters.common.inference.server import Server


class WholePrefill(Interruption):
    def setup(self) -> None:
        super().setup()
        self.server = Server(self.decoder, self.slots, self.longest)


flbench.register_benchmark(NAME, "baseline", WholePrefill)

# SPDX-License-Identifier: Apache-2.0
"""A step takes only so many tokens of prompts. That bounds the wait between two tokens, and puts
off the newcomers' first."""

import flbench
from chapters.ch17_prefill_decode.chapter import NAME, Interruption
from chapters.common.inference.server import Server


class ChunkedPrefill(Interruption):
    def setup(self) -> None:
        super().setup()
        self.server = Server(self.decoder, self.slots, self.longest, int(self.params["chunk"]))


flbench.register_benchmark(NAME, "optimized", ChunkedPrefill)

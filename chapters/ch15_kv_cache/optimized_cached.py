# SPDX-License-Identifier: Apache-2.0
"""A token's keys and values depend only on what came before it, so they are kept. After the prompt,
each step computes one token."""

from collections.abc import Sequence

import flbench
from chapters.ch15_kv_cache.chapter import NAME, Continuation
from chapters.common.inference.requests import Request
from chapters.common.inference.sequence_cache import SequenceCache


class Cached(Continuation):
    def setup(self) -> None:
        super().setup()
        self.cache = SequenceCache(self.decoder, self.longest)

    def generate(self, requests: Sequence[Request]) -> None:
        self.cache.continue_greedily(*requests)

    def metrics(self) -> dict[str, float]:
        held = sum(layer.nbytes for layer in (*self.cache.keys, *self.cache.values))
        return super().metrics() | {"inference.cache_bytes": held}


flbench.register_benchmark(NAME, "optimized", Cached)

# SPDX-License-Identifier: Apache-2.0
"""Each new token sends the whole sequence through the model again."""

from collections.abc import Sequence

import flbench
from chapters.ch15_kv_cache.chapter import NAME, Continuation
from chapters.common.inference.decoder import causal_attention
from chapters.common.inference.requests import Request


class Recompute(Continuation):
    def generate(self, requests: Sequence[Request]) -> None:
        (request,) = requests
        while request.missing:
            tokens = request.tokens
            (choice,) = self.decoder.choose(
                tokens,
                range(len(tokens)),
                lambda layer, q, k, v: causal_attention(q, k, v),
                rows=[len(tokens) - 1],
            )
            request.emit(choice)


flbench.register_benchmark(NAME, "baseline", Recompute)

# SPDX-License-Identifier: Apache-2.0
"""One pass of the model for each token, with a cache."""

from collections.abc import Sequence

import flbench
from chapters.ch18_speculative.chapter import NAME, Drafted
from chapters.common.inference.requests import Request


class Greedy(Drafted):
    def generate(self, requests: Sequence[Request]) -> None:
        self.cache.continue_greedily(*requests)


flbench.register_benchmark(NAME, "baseline", Greedy)

# SPDX-License-Identifier: Apache-2.0
"""Prompt lookup: the draft is whatever followed the text's last n-gram before. It runs no model."""

import flbench
from chapters.ch18_speculative.chapter import NAME
from chapters.ch18_speculative.speculation import Speculation

N_GRAMS = (3, 2)
"""The longest match wins. A single token is too poor a guide to pay for its verification."""


class PromptLookup(Speculation):
    def guess(self, known: list[int], most: int) -> list[int]:
        for n in N_GRAMS:
            for end in range(len(known) - 1, n - 1, -1):
                if known[end - n : end] == known[-n:]:
                    # A match near the end is a short cycle, which goes round again.
                    return [known[end + i % (len(known) - end)] for i in range(most)]
        return []


flbench.register_benchmark(NAME, "optimized", PromptLookup)

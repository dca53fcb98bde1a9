# SPDX-License-Identifier: Apache-2.0
"""A draft guesses a few tokens, and the model verifies them all in one pass. Every token that is
emitted is the model's own choice, so a bad draft costs time and changes nothing."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

import flbench
from chapters.ch18_speculative.chapter import Drafted
from chapters.common.inference.requests import Request


class Speculation(Drafted):
    def guess(self, known: list[int], most: int) -> list[int]:
        """Up to `most` tokens that may follow."""
        raise TypeError("a variant needs guess()")

    def keep(self, length: int) -> None:
        """Forgets every token after the first `length`."""
        self.cache.length = min(self.cache.length, length)

    def setup(self) -> None:
        super().setup()
        self.tallies = defaultdict[flbench.Inputs, list[Counter[str]]](list)

    def generate(self, requests: Sequence[Request]) -> None:
        (request,) = requests
        self.tally = Counter[str]()
        self.tallies[self.inputs].append(self.tally)
        self.keep(0)
        request.emit(*self.cache.catch_up(request.prompt))
        while request.missing:
            self._round(request, min(int(self.params["lookahead"]), request.missing - 1))

    def _round(self, request: Request, lookahead: int) -> None:
        known = request.tokens
        start = time.perf_counter_ns()
        guesses = self.guess(known, lookahead)
        drafted = time.perf_counter_ns()
        choices = self.cache.catch_up(known + guesses, len(guesses) + 1)
        verified = time.perf_counter_ns()

        accepted = 0
        while accepted < len(guesses) and guesses[accepted] == choices[accepted][0]:
            accepted += 1
        for choice in choices[: accepted + 1]:  # the first that differs is right as well
            request.emit(choice)
        self.keep(len(known) + accepted)
        self.tally.update(
            rounds=1,
            guessed=len(guesses),
            accepted=accepted,
            draft_ns=drafted - start,
            verify_ns=verified - drafted,
        )

    def metrics(self) -> dict[str, float]:
        """Over the prompts that were timed, with the median call of each."""
        drawn = [i for i in self.tallies if i.seed == self.inputs.seed and not i.edit]
        # The unshuffled prompt is that of the first call, which loads kernels and is not timed.
        shuffled = [i for i in drawn if i.shuffle]
        timed = [self.tallies[i] for i in shuffled or drawn]
        total = {
            key: sum(statistics.median(call[key] for call in calls) for calls in timed)
            for key in ("rounds", "guessed", "accepted", "draft_ns", "verify_ns")
        }
        return super().metrics() | {
            "speculative.rounds": total["rounds"],
            "speculative.draft_tokens": total["guessed"],
            "speculative.accepted_tokens": total["accepted"],
            "speculative.draft_ms": total["draft_ns"] / 1e6,
            "speculative.verify_ms": total["verify_ns"] / 1e6,
        }

# SPDX-License-Identifier: Apache-2.0
"""The draft guesses a few tokens, and the model checks them all in one pass. Every token that is
emitted is the model's own choice, so a bad draft costs time and changes nothing."""

import time
from collections import Counter
from collections.abc import Sequence

import flbench
from chapters.ch18_speculative.chapter import NAME, Drafted
from chapters.common.inference import models
from chapters.common.inference.decoder import Decoder
from chapters.common.inference.requests import Request
from chapters.common.inference.sequence_cache import SequenceCache


class DraftAndVerify(Drafted):
    def setup(self) -> None:
        super().setup()
        self.draft = models.load(self.params["draft"], True, self.device)
        self.draft_cache = SequenceCache(Decoder(self.draft), self.longest)
        self.kernel += f", with a draft on {self.draft.description}"
        self.tallies: dict[flbench.Inputs, Counter[str]] = {}

    def generate(self, requests: Sequence[Request]) -> None:
        (request,) = requests
        self.tally = self.tallies[self.inputs] = Counter()
        self.cache.length = self.draft_cache.length = 0
        request.emit(*self.cache.catch_up(request.prompt))
        while request.missing:
            self._round(request, min(int(self.params["lookahead"]), request.missing - 1))

    def _round(self, request: Request, lookahead: int) -> None:
        known = request.tokens
        guesses: list[int] = []
        start = time.perf_counter_ns()
        for _ in range(lookahead):
            ((guess, _),) = self.draft_cache.catch_up(known + guesses)
            guesses.append(guess)
        drafted = time.perf_counter_ns()
        choices = self.cache.catch_up(known + guesses, lookahead + 1)
        verified = time.perf_counter_ns()

        accepted = 0
        while accepted < lookahead and guesses[accepted] == choices[accepted][0]:
            accepted += 1
        for choice in choices[: accepted + 1]:  # the first that differs is right as well
            request.emit(choice)
        for cache in (self.cache, self.draft_cache):
            cache.length = min(cache.length, len(known) + accepted)
        self.tally.update(
            rounds=1,
            guessed=lookahead,
            accepted=accepted,
            draft_ns=drafted - start,
            verify_ns=verified - drafted,
        )

    def metrics(self) -> dict[str, float]:
        """Over the prompts that were timed, once each."""
        timed = (t for i, t in self.tallies.items() if i.seed == self.inputs.seed and not i.edit)
        total = sum(timed, Counter[str]())
        found = super().metrics() | {
            "speculative.rounds": total["rounds"],
            "speculative.draft_tokens": total["guessed"],
            "speculative.draft_ms": total["draft_ns"] / 1e6,
            "speculative.verify_ms": total["verify_ns"] / 1e6,
        }
        # How often random weights agree says nothing of real ones.
        if self.model.is_pretrained and self.draft.is_pretrained:
            found["speculative.accepted_tokens"] = total["accepted"]
        return found


flbench.register_benchmark(NAME, "optimized", DraftAndVerify)

# SPDX-License-Identifier: Apache-2.0
"""A smaller model is the draft, with one pass for each guess."""

import flbench
from chapters.ch18_speculative.chapter import NAME
from chapters.ch18_speculative.speculation import Speculation
from chapters.common.inference import models
from chapters.common.inference.decoder import Decoder
from chapters.common.inference.sequence_cache import SequenceCache


class DraftModel(Speculation):
    def setup(self) -> None:
        super().setup()
        self.draft = models.load(self.params["draft"], True, self.device)
        self.draft_cache = SequenceCache(Decoder(self.draft), self.longest)
        self.kernel += f", with a draft on {self.draft.description}"

    def guess(self, known: list[int], most: int) -> list[int]:
        guesses: list[int] = []
        for _ in range(most):
            ((token, _),) = self.draft_cache.catch_up(known + guesses)
            guesses.append(token)
        return guesses

    def keep(self, length: int) -> None:
        super().keep(length)
        self.draft_cache.length = min(self.draft_cache.length, length)

    def metrics(self) -> dict[str, float]:
        found = super().metrics()
        # How often random weights agree says nothing of real ones.
        if not (self.model.is_pretrained and self.draft.is_pretrained):
            del found["speculative.accepted_tokens"]
        return found


flbench.register_benchmark(NAME, "draft_model", DraftModel)

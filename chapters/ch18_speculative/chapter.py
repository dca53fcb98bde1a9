# SPDX-License-Identifier: Apache-2.0
"""One prompt is continued. Its text starts again after `period` tokens, as a quotation would."""

import torch

from chapters.common.inference import models
from chapters.common.inference.generation import Generation
from chapters.common.inference.sequence_cache import SequenceCache

NAME = "ch18_speculative"


class Drafted(Generation):
    summary = "plain greedy decoding against draft and verify"

    @classmethod
    def standard_params(cls, device: torch.device) -> dict[str, list[object]]:
        return {
            "model": [models.TARGET],
            "draft": [models.DRAFT],
            "prompt": [48],
            "period": [32],
            "tokens": [24],
            "lookahead": [3],
        }

    @classmethod
    def checked(cls, params: dict[str, str], device: torch.device) -> dict[str, str]:
        params = super().checked(params, device)
        if models.has_transformers():
            target = models.load(params["model"], False, device).config.vocab_size
            draft = models.load(params["draft"], True, device).config.vocab_size
            if target != draft:
                raise ValueError(
                    f"the model knows {target} tokens and the draft {draft}; give --param draft= "
                    "one with the same vocabulary"
                )
        return params

    def excerpt(self, start: int, length: int) -> list[int]:
        once = super().excerpt(start, min(length, int(self.params["period"])))
        return [once[i % len(once)] for i in range(length)]

    def setup(self) -> None:
        super().setup()
        self.cache = SequenceCache(self.decoder, self.longest)

# SPDX-License-Identifier: Apache-2.0
"""Some requests are being decoded when others arrive with long prompts."""

from collections.abc import Mapping

import torch

from chapters.common.inference import models
from chapters.common.inference.generation import Order, Serving

NAME = "ch17_prefill_decode"
DECODING, SHORT_PROMPT, ARRIVAL_STEP = 3, 4, 2


class Interruption(Serving):
    summary = "whole prefills that stall decoding against chunked prefill"

    @classmethod
    def standard_params(cls, device: torch.device) -> dict[str, list[object]]:
        arrivals, prompt, chunk = (1, 192, 32) if device.type == "cpu" else (4, 1000, 512)
        return {
            "model": [models.TARGET],
            "arrivals": [arrivals],
            "prompt": [prompt],
            "chunk": [chunk],
            "tokens": [10 if device.type == "cpu" else 16],
        }

    @classmethod
    def orders(cls, params: Mapping[str, str]) -> list[Order]:
        late = Order(int(params["prompt"]), 1, ARRIVAL_STEP)
        early = Order(SHORT_PROMPT, int(params["tokens"]))
        return [early] * DECODING + [late] * int(params["arrivals"])

    @property
    def slots(self) -> int:
        return len(self.orders(self.params))

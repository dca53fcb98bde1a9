# SPDX-License-Identifier: Apache-2.0
"""Requests of different lengths arrive together."""

from collections.abc import Mapping

import torch

from chapters.common.inference import models
from chapters.common.inference.generation import Order, Serving

NAME = "ch16_batching"


class Queue(Serving):
    summary = "one request at a time against continuous batching on paged attention"

    @classmethod
    def standard_params(cls, device: torch.device) -> dict[str, list[object]]:
        requests, batch, prompt, tokens = (8, 4, 8, 8) if device.type == "cpu" else (16, 8, 64, 12)
        return {
            "model": [models.TARGET],
            "requests": [requests],
            "batch": [batch],
            "prompt": [prompt],
            "tokens": [tokens],
        }

    @classmethod
    def orders(cls, params: Mapping[str, str]) -> list[Order]:
        """From a quarter of the given lengths to all of them, so that requests end apart."""
        prompt, tokens = int(params["prompt"]), int(params["tokens"])
        return [
            Order(max(prompt * (4 - i % 3) // 4, 1), max(tokens * (4 - i % 4) // 4, 1))
            for i in range(int(params["requests"]))
        ]

# SPDX-License-Identifier: Apache-2.0
"""One prompt is continued by some tokens."""

import torch

from chapters.common.inference import models
from chapters.common.inference.generation import Generation

NAME = "ch15_kv_cache"


class Continuation(Generation):
    summary = "recomputing the prefix for each token against a cache of keys and values"

    @classmethod
    def standard_params(cls, device: torch.device) -> dict[str, list[object]]:
        prompt, tokens = (48, 8) if device.type == "cpu" else (960, 16)
        return {"model": [models.TARGET], "prompt": [prompt], "tokens": [tokens]}

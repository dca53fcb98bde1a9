# SPDX-License-Identifier: Apache-2.0
"""The keys and values of one sequence, in one piece."""

from collections.abc import Sequence

import torch
from torch import Tensor

from chapters.common.inference.decoder import Choice, Decoder, causal_attention
from chapters.common.inference.requests import Request


class SequenceCache:
    def __init__(self, decoder: Decoder, capacity: int) -> None:
        self.decoder = decoder
        shape = (2, decoder.layers, capacity, decoder.heads, decoder.channels)
        self.keys, self.values = (
            part.unbind() for part in torch.zeros(shape, device=decoder.model.device)
        )
        self.length = 0
        """Of the tokens that it holds. Lower it to forget the last ones."""

    def catch_up(self, tokens: Sequence[int], choices: int = 1) -> list[Choice]:
        """Computes those of `tokens` that it lacks, and gives what follows each of the last few."""
        start, end = self.length, len(tokens)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self.keys[layer][:end], self.values[layer][:end]
            keys[start:], values[start:] = k, v
            return causal_attention(q, keys, values)

        self.length = end
        rows = range(end - start - choices, end - start)
        return self.decoder.choose(tokens[start:], range(start, end), attend, rows)

    def continue_greedily(self, request: Request) -> None:
        self.length = 0
        while request.missing:
            request.emit(*self.catch_up(request.tokens))

# SPDX-License-Identifier: Apache-2.0
"""The keys and values of many sequences, in pages that each takes as it grows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

import flbench
from chapters.common.inference.decoder import Attend, Decoder, causal_attention

PAGE = 16


@dataclass
class Holding:
    """One sequence's part of the cache."""

    pages: list[int] = field(default_factory=list)
    length: int = 0

    def slots(self, start: int) -> list[int]:
        return [self.pages[i // PAGE] * PAGE + i % PAGE for i in range(start, self.length)]


class PagedCache:
    def __init__(self, decoder: Decoder, sequences: int, longest: int) -> None:
        self.device = decoder.model.device
        pages = sequences * -(-longest // PAGE)
        shape = (2, decoder.layers, pages, PAGE, decoder.heads, decoder.channels)
        self.keys, self.values = (part.unbind() for part in torch.zeros(shape, device=self.device))
        self.free = list(range(pages))

    def release(self, holding: Holding) -> None:
        self.free += holding.pages

    def extend(self, decoding: Sequence[Holding], chunks: Sequence[tuple[Holding, int]]) -> Attend:
        """Makes room for a step's tokens: one for each of `decoding`, and then the chunks."""
        slots = []
        for holding, count in [*((holding, 1) for holding in decoding), *chunks]:
            holding.length += count
            while len(holding.pages) * PAGE < holding.length:
                holding.pages.append(self.free.pop())
            slots += holding.slots(holding.length - count)
        written = torch.tensor(slots, device=self.device)
        width = max((len(holding.pages) for holding in decoding), default=0)
        table = self._int32([h.pages + [0] * (width - len(h.pages)) for h in decoding])
        lengths = self._int32([holding.length for holding in decoding])
        gathered = [(self._int32(holding.slots(0)), count) for holding, count in chunks]

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self.keys[layer], self.values[layer]
            flat_keys = keys.flatten(0, 1).index_copy_(0, written, k)
            flat_values = values.flatten(0, 1).index_copy_(0, written, v)
            start, parts = len(decoding), []
            if decoding:
                parts += [
                    flbench.ops.paged_decode_attention(q[:start], keys, values, table, lengths)
                ]
            for seen, count in gathered:
                own = (flat.index_select(0, seen) for flat in (flat_keys, flat_values))
                parts += [causal_attention(q[start : start + count], *own)]
                start += count
            return parts[0] if len(parts) == 1 else torch.cat(parts)

        return attend

    def _int32(self, numbers: list[int] | list[list[int]]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.int32, device=self.device)

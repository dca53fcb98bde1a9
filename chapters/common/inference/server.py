# SPDX-License-Identifier: Apache-2.0
"""A scheduler over a paged cache. Each step is one forward pass, for the next token of every
running request and for as much of the new ones' prompts as a budget allows."""

import sys
import time
from collections import deque
from collections.abc import Sequence

from chapters.common.inference.decoder import Decoder
from chapters.common.inference.paged_cache import Holding, PagedCache
from chapters.common.inference.requests import Request

Running = tuple[Request, Holding]


class Server:
    def __init__(
        self, decoder: Decoder, slots: int, longest: int, chunk: int = sys.maxsize
    ) -> None:
        """At most `slots` requests run at once, and a step takes `chunk` tokens of prompts."""
        self.decoder, self.slots, self.chunk = decoder, slots, chunk
        self.cache = PagedCache(decoder, slots, longest)
        self.steps = self.filled_slots = 0

    def serve(self, requests: Sequence[Request]) -> None:
        """`requests` are in the order of their arrival."""
        coming, waiting = deque(requests), deque[Request]()
        running: list[Running] = []
        self.steps = self.filled_slots = 0
        while coming or waiting or running:
            is_idle = not (waiting or running)
            now = max(self.steps, coming[0].arrival_step) if is_idle else self.steps
            while coming and coming[0].arrival_step <= now:
                coming[0].arrived_at = time.perf_counter()
                waiting.append(coming.popleft())
            while waiting and len(running) < self.slots:
                running.append((waiting.popleft(), Holding()))
            self._step(running)
            for request, holding in running:
                if not request.missing:
                    self.cache.release(holding)
            running = [(request, holding) for request, holding in running if request.missing]

    def _step(self, running: list[Running]) -> None:
        decoding = [(request, holding) for request, holding in running if request.choices]
        tokens = [request.choices[-1][0] for request, _ in decoding]
        positions = [holding.length for _, holding in decoding]
        answered = {row: request for row, (request, _) in enumerate(decoding)}
        chunks, budget = [], self.chunk
        for request, holding in running:
            if request.choices or budget == 0:
                continue
            part = request.prompt[holding.length :][:budget]
            tokens += part
            positions += range(holding.length, holding.length + len(part))
            chunks.append((holding, len(part)))
            budget -= len(part)
            if holding.length + len(part) == len(request.prompt):
                answered[len(tokens) - 1] = request
        attend = self.cache.extend([holding for _, holding in decoding], chunks)
        choices = self.decoder.choose(tokens, positions, attend, list(answered))
        for request, choice in zip(answered.values(), choices, strict=True):
            request.emit(choice)
        self.steps += 1
        self.filled_slots += len(decoding) + len(chunks)

    def facts(self) -> dict[str, float]:
        return {
            "inference.batch_size": self.slots,
            "inference.steps": self.steps,
            "inference.filled_slots": self.filled_slots,
        }

# SPDX-License-Identifier: Apache-2.0
"""What the inference chapters share as benchmarks: prompts, the check, and the latencies."""

import itertools
import statistics
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch

import flbench
from chapters.common.counts import with_counts
from chapters.common.inference import models
from chapters.common.inference.decoder import Decoder
from chapters.common.inference.requests import Request
from chapters.common.inference.server import Server

_TOLERANCE = 128 * torch.finfo(torch.float32).eps
"""What fp32 may lose through a dozen layers, as a share of the norms of a logit's two factors.
The logits' own size is no guide, since in some rows a large common term cancels."""


class Order(NamedTuple):
    """The sizes of a request."""

    prompt: int
    wanted: int
    arrival_step: int = 0


@lru_cache(maxsize=512)
def _verdict(model: models.Model, tokens: tuple[int, ...], new: int) -> torch.Tensor:
    """Rows of the right token after each prefix, the chosen token's logit, and its tolerance.

    Where fp32 cannot tell two logits apart, either token is right.
    """
    ids = torch.tensor([tokens], device=model.device)
    hidden = model.judge.transformer(ids[:, :-1], use_cache=False).last_hidden_state[0, -new:]
    logits = model.judge.lm_head(hidden)
    chosen = ids[0, -new:]
    own = logits.gather(1, chosen.unsqueeze(1))[:, 0]
    best, right = logits.max(1)
    tolerance = _TOLERANCE * hidden.norm(dim=1) * model.judge.lm_head.weight[chosen].norm(dim=1)
    return torch.stack([torch.where(best - own <= tolerance, chosen, right), own, tolerance]).cpu()


class Generation(flbench.Benchmark):
    """Greedy decoding in fp32. Every token and its logit are checked against float64."""

    timer = "wall"

    @classmethod
    def orders(cls, params: Mapping[str, str]) -> list[Order]:
        return [Order(int(params["prompt"]), int(params["tokens"]))]

    def generate(self, requests: Sequence[Request]) -> None:
        raise TypeError("a variant needs generate()")

    @classmethod
    def checked(cls, params: dict[str, str], device: torch.device) -> dict[str, str]:
        params = with_counts(params, **dict.fromkeys(params.keys() - {"model", "draft"}, 1 << 16))
        if not models.has_transformers():
            return params
        longest = max(order.prompt + order.wanted for order in cls.orders(params))
        for role in [role for role in ("model", "draft") if role in params]:
            params[role] = models.available(params[role], role == "draft", device)
            context = models.load(params[role], role == "draft", device).config.n_positions
            if longest > context:
                raise ValueError(
                    f"a request has {longest} tokens and the {role} takes {context}; lower prompt "
                    "or tokens"
                )
        return params

    def setup(self) -> None:
        self.requests: list[Request] = []
        self.latencies: list[dict[str, float]] = []
        self.model = models.load(self.params["model"], False, self.device)
        self.decoder = Decoder(self.model)
        self.longest = max(order.prompt + order.wanted for order in self.orders(self.params))
        self.kernel = f"{type(self).__name__}, on {self.model.description}"

    def excerpt(self, start: int, length: int) -> list[int]:
        text = self.model.text
        return [text[(start + i) % len(text)] for i in range(length)]

    def prepare(self, inputs: flbench.Inputs) -> None:
        self.inputs, self.requests, self.prompts = inputs.among_few(), [], []
        for number, order in enumerate(self.orders(self.params)):
            start = self.inputs.seed + 89 * self.inputs.shuffle + 37 * number
            prompt = self.excerpt(start, order.prompt)
            if self.inputs.edit:
                prompt[-1] = (prompt[-1] + self.inputs.edit) % self.model.config.vocab_size
            self.prompts.append((prompt, order))

    def run(self) -> None:
        self.decoder.computed_tokens = 0
        now = time.perf_counter()
        self.requests = [
            Request(list(prompt), order.wanted, order.arrival_step, now)
            for prompt, order in self.prompts
        ]
        with torch.inference_mode():
            self.generate(self.requests)
        self._note_latencies()

    def _note_latencies(self) -> None:
        last = max(request.arrival_step for request in self.requests)
        waits = [
            r.times[0] - r.arrived_at for r in self.requests if r.arrival_step == last and r.times
        ]
        gaps = [b - a for request in self.requests for a, b in itertools.pairwise(request.times)]
        noted = {"inference.ttft_ms": statistics.fmean(waits)} if waits else {}
        if gaps:
            noted |= {
                "inference.tpot_ms": statistics.fmean(gaps),
                "inference.max_tpot_ms": max(gaps),
            }
        self.latencies.append(noted)

    def outputs(self) -> list[torch.Tensor]:
        choices = [choice for request in self.requests for choice in request.choices]
        return [torch.tensor(column) for column in zip(*choices, strict=True)]

    def expected(self) -> list[flbench.Expected]:
        verdicts = [
            _verdict(self.model, (*prompt, *(token for token, _ in request.choices)), order.wanted)
            if not request.missing
            else torch.full((3, order.wanted), torch.nan)
            for (prompt, order), request in zip(self.prompts, self.requests, strict=True)
        ]
        tokens, logits, tolerance = torch.cat(verdicts, 1)
        return [flbench.Expected(tokens), flbench.Expected(logits, tolerance)]

    def metrics(self) -> dict[str, float]:
        return {
            "inference.batch_size": 1,
            "inference.generated_tokens": sum(len(request.choices) for request in self.requests),
            "inference.computed_tokens": self.decoder.computed_tokens,
            **{
                key: 1e3 * statistics.median(noted[key] for noted in self.latencies)
                for key in self.latencies[-1]
            },
        }


class Serving(Generation):
    """Generation by a Server, which a variant's setup() makes."""

    server: Server

    def generate(self, requests: Sequence[Request]) -> None:
        self.server.serve(requests)

    def metrics(self) -> dict[str, float]:
        return super().metrics() | self.server.facts()

# SPDX-License-Identifier: Apache-2.0
"""A training step of a small Llama from transformers: its loss, and every gradient."""

import copy
import importlib
from typing import Any

import torch
from torch import Tensor

import flbench
from chapters.common.counts import with_counts
from chapters.common.inference import models
from chapters.common.program import Program

NAME = "ch20_end_to_end"
HEAD = 64
TOLERANCES = {"f32": 2**-15, "bf16": 2**-4}
"""As a share of a tensor's largest element."""


def step(model: Any, tokens: Tensor) -> list[Tensor]:
    loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
    return [loss.detach(), *torch.autograd.grad(loss, list(model.parameters()))]


class Step(Program):
    summary = "one model's training step, from eager to fused and captured"

    @classmethod
    def standard_params(cls, device: torch.device) -> dict[str, list[object]]:
        if device.type == "cpu":
            return {"dtype": ["f32"], "heads": [2], "tokens": [512], "vocabulary": [16000]}
        return {"dtype": ["bf16"], "heads": [8], "tokens": [4096], "vocabulary": [32000]}

    @classmethod
    def checked(cls, params: dict[str, str], device: torch.device) -> dict[str, str]:
        if params["dtype"] not in TOLERANCES:
            raise ValueError(f"dtype cannot be {params['dtype']!r}; use f32 or bf16")
        params = with_counts(params, heads=64, tokens=1 << 13, vocabulary=1 << 18)
        if params["tokens"] == "1":
            raise ValueError("one token has no next token to predict; give at least 2")
        return params

    def setup(self) -> None:
        if not models.has_transformers():
            raise NotImplementedError("it needs transformers: pip install transformers")
        super().setup()
        transformers = importlib.import_module("transformers")
        config = transformers.LlamaConfig(
            num_hidden_layers=4,
            num_attention_heads=self.count("heads"),
            hidden_size=HEAD * self.count("heads"),
            intermediate_size=3 * HEAD * self.count("heads"),
            vocab_size=self.count("vocabulary"),
            bos_token_id=0,
            eos_token_id=0,
            tie_word_embeddings=True,
        )
        dtype = torch.float32 if self.params["dtype"] == "f32" else torch.bfloat16
        with torch.random.fork_rng([] if self.device.type == "cpu" else [self.device]), self.device:
            torch.manual_seed(0)
            self.model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).train()
        self.judge = copy.deepcopy(self.model).double()
        self.tokens = torch.zeros(1, self.count("tokens"), dtype=torch.long, device=self.device)

    def _drawn(self) -> Tensor:
        draw = torch.Generator().manual_seed(hash(self.inputs))
        tokens = torch.randint(self.count("vocabulary"), self.tokens.shape, generator=draw)
        return tokens.to(self.device)

    def draw(self) -> None:
        self.tokens.copy_(self._drawn())

    def run(self) -> None:
        self.results = step(self.model, self.tokens)

    def reference(self) -> list[flbench.Expected]:
        share = TOLERANCES[self.params["dtype"]]
        loss, *gradients = step(self.judge, self._drawn())
        # The loss is a mean over the tokens, in f32.
        of_loss = flbench.Expected(loss, max(share**2, 2**-20) * loss.item())
        return [of_loss, *(flbench.Expected(g, share * g.abs().max().item()) for g in gradients)]

    def metrics(self) -> dict[str, float]:
        return {
            "training.tokens": self.tokens.numel(),
            "training.swapped_modules": len(flbench.replacements(self.model)),
        }

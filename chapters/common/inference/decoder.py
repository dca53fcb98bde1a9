# SPDX-License-Identifier: Apache-2.0
"""GPT-2's forward over a flat list of tokens. Attention is the caller's, since the chapters differ
only in where keys and values are kept."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import flbench
from chapters.common.inference.models import Model

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""Of a layer's number, and its queries, keys and values as [tokens, heads, channels]."""

Choice = tuple[int, float]
"""The likeliest next token, and its logit."""


@lru_cache(maxsize=64)
def _seen(queries: int, keys: int, device: torch.device) -> Tensor:
    return torch.ones(queries, keys, dtype=torch.bool, device=device).tril(keys - queries)


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """For one sequence, whose last tokens the queries are."""
    is_square = len(q) == len(k)
    mask = None if is_square or len(q) == 1 else _seen(len(q), len(k), q.device)
    q, k, v = (t.transpose(0, 1).unsqueeze(0) for t in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=is_square)[0].transpose(0, 1)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """By whichever is faster in fp32 on few rows: our kernel on a CPU, and cuBLAS on a GPU."""
    return (
        flbench.ops.linear(x, weight, bias, variant="optimized")
        if x.is_cpu
        else F.linear(x, weight, bias)
    )


def _affine(layer: Any, x: Tensor) -> Tensor:
    return _linear(x, layer.weight.T, layer.bias)


class Decoder:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.layers, self.heads = model.config.n_layer, model.config.n_head
        self.channels = model.config.n_embd // self.heads
        self.computed_tokens = 0

    def choose(
        self, tokens: Sequence[int], positions: Sequence[int], attend: Attend, rows: Sequence[int]
    ) -> list[Choice]:
        """What follows each of the tokens that `rows` picks. It waits for the device."""
        self.computed_tokens += len(tokens)
        body = self.model.network.transformer
        numbers = torch.tensor([*tokens, *positions, *rows], device=self.model.device)
        ids, places, picked = numbers.split([len(tokens), len(tokens), len(rows)])
        x = body.wte(ids) + body.wpe(places)
        for number, block in enumerate(body.h):
            qkv = _affine(block.attn.c_attn, block.ln_1(x)).view(len(x), 3, self.heads, -1)
            x = x + _affine(block.attn.c_proj, attend(number, *qkv.unbind(1)).flatten(1))
            hidden = _affine(block.mlp.c_fc, block.ln_2(x))
            x = x + _affine(block.mlp.c_proj, F.gelu(hidden, approximate=self.model.approximate))
        logits, best = _linear(body.ln_f(x[picked]), self.model.network.lm_head.weight).max(1)
        return list(zip(best.tolist(), logits.tolist(), strict=True))

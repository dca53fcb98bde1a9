# SPDX-License-Identifier: Apache-2.0
"""The inputs that a workload calls `random`, with the distributions that the sets give them."""

import math
import re
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_NORM = r"(.*(_norm|layernorm)|.*norm\d+|.*norm|norm)"
_BINARY_MASKS = ("x_mask", "text_mask", "aspect_ratio_mask", "drop_mask", "attention_mask")
_BINARY_WORDS = ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")
_DECAY_RANGES = {"A": (-1, -0.001), "A_log": (-5, -1), "g": (-5, 0), "A_cumsum": (-0.1, 0)}
_FP4_STEPS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)

Maker = Callable[[Tensor], Tensor]
"""Turns standard normal f32 values into an input's."""


def random_tensor(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    if not dtype.is_floating_point:
        low, high = {torch.bool: (0, 2), torch.int8: (-128, 128), torch.uint8: (0, 256)}.get(
            dtype, (-1024, 1024)
        )
        return torch.randint(low, high, tuple(shape), dtype=dtype, device=device)
    if dtype.itemsize > 1:
        return torch.randn(tuple(shape), dtype=dtype, device=device)
    normal = torch.randn(tuple(shape), device=device)
    if "float4" not in str(dtype):
        return normal.clamp_(-2, 2).to(dtype)
    codes = torch.bucketize(normal.abs(), normal.new_tensor(_FP4_STEPS)) + 8 * (normal < 0)
    return (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8).view(dtype)


def _decay(name: str) -> Maker:
    def make(x: Tensor) -> Tensor:
        x = x.uniform_(*_DECAY_RANGES[name])
        return x.cumsum(-1) if name == "A_cumsum" else x

    return make


def by_name(
    name: str, shape: Sequence[int], dtype: torch.dtype, description: str
) -> tuple[Maker, bool] | None:
    """SOL-ExecBench tells an input's kind by its name. The flag says that the kind is a domain, in
    which a solution may expect the values to stay. The order of the rules is the set's."""
    if not dtype.is_floating_point or dtype.itemsize == 1:
        return None
    words = description.lower()
    is_square = len(shape) >= 2 and shape[-1] == shape[-2]
    is_causal = "attention mask" in words and "causal" in words
    if re.fullmatch(f"{_NORM}_weight", name):
        return torch.ones_like, False
    if re.fullmatch(f"{_NORM}_bias", name):
        return torch.zeros_like, False
    if is_square and (is_causal or name in ("attention_mask", "causal_mask")):
        return lambda x: x.fill_(torch.finfo(dtype).min).triu_(1), True
    if name in _BINARY_MASKS or (name.endswith("_mask") and any(w in words for w in _BINARY_WORDS)):
        return lambda x: x > 0, True
    if found := re.fullmatch(r"(cos|sin)(?:_cached)?|rope_(cos|sin)", name):
        return lambda x: getattr(x.clamp_(-math.pi, math.pi), found[1] or found[2])(), False
    if re.fullmatch(r"(.*_)?(rstd|std|var|variance)\d*", name):
        return lambda x: x.abs_() + 0.1, True
    if name in _DECAY_RANGES:
        return _decay(name), True
    is_weights = name in ("attn_weights", "attention_weights", "routing_weights")
    if is_weights or ("softmax" in words and "output" in words):
        return lambda x: x.softmax(-1), True
    if len(shape) >= 2 and re.fullmatch(r"(weight|.*_(weights?|projs?|weight_matrix))\d*", name):
        return lambda x: x / math.sqrt(max(1, shape[-1])), False
    return None

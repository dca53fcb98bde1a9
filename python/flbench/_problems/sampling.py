# SPDX-License-Identifier: Apache-2.0
"""Definitions whose op_type is `sampling`, which have many right answers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from flbench._problems.set_rules import Call, Draw, SetRule, SetVerdict
from flbench.checks import _Sampling

_SAMPLES = 1000


def check_samples(names: Sequence[str], outputs: Any, *args: Any) -> None:
    """`top_k` and `top_p` have a value for each row. A `top_k` under 1 keeps every token."""
    named = dict(zip(names, args, strict=True))
    probs: Tensor = named["probs"]

    def by_row(name: str, default: float) -> Tensor:
        return torch.as_tensor(named.get(name, default), device=probs.device).reshape(-1, 1)

    top_k, top_p = by_row("top_k", 0), by_row("top_p", 2.0)
    top_k = top_k.where(top_k > 0, probs.shape[-1])
    _Sampling(False, 1, top_k, top_p.clamp(min=1e-9))(tree_leaves(outputs)[0], probs)


class SamplingRule(SetRule):
    """One call has too few samples to show their distribution, so this pools many."""

    is_binding = True

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def judge(self, reference: Call, solution: Call, draw: Draw, seed: int) -> SetVerdict:
        args = draw(seed)
        first = solution(args)[0].flatten()
        more = [solution(args)[0].flatten().clone() for _ in range(_SAMPLES // max(1, len(first)))]
        try:
            check_samples(self.names, torch.stack([first, *more], 1), *args)
        except AssertionError as error:
            return SetVerdict(f"over {1 + len(more)} calls, {error}")
        return SetVerdict()

# SPDX-License-Identifier: Apache-2.0
"""Substitutes for the gated delta rule of hybrid models, such as Qwen3-Next."""

import inspect
import sys
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from flbench import ops
from flbench._accelerate import probe
from flbench.ops._linear_attention import recurrences

OPERATORS = {
    "torch_chunk_gated_delta_rule": "chunk_gated_delta_rule",
    "torch_recurrent_gated_delta_rule": "fused_recurrent_gated_delta_rule",
}
_ARGUMENTS = ("g", "beta", "initial_state", "output_final_state", "use_qk_l2norm_in_kernel")


@dataclass(frozen=True)
class DeltaRule:
    home: str
    name: str

    def __call__(self, *args: Tensor, **kwargs: Any) -> Any:
        # Whether the model's own function heeds packed sequences depends on what is installed.
        if len(args) != 3 or kwargs.get("cu_seqlens") is not None or "beta" not in kwargs:
            return getattr(sys.modules[self.home], self.name)(*args, **kwargs)
        given = {name: kwargs[name] for name in _ARGUMENTS if name in kwargs}
        return getattr(ops, OPERATORS[self.name])(*args, **given)


def confirm(home: str, name: str, function: Any) -> DeltaRule:
    """Against the form in PyTorch's operators, which the function falls back on without FLA."""
    plain = inspect.unwrap(function)
    if set(list(inspect.signature(plain).parameters)[3:]) - {*_ARGUMENTS, "chunk_size", "kwargs"}:
        raise probe.UnsuitableError("its delta rule takes other arguments")
    with probe.probing() as p:
        q, k, v = (p.normal(2, 5, 2, 8) for _ in range(3))
        g, beta, state = -p.normal(2, 5, 2).abs(), p.normal(2, 5, 2).sigmoid(), p.normal(2, 2, 8, 8)
        wanted = plain(q, k, v, **dict(zip(_ARGUMENTS, (g, beta, state, True, True), strict=True)))
        q, k = (F.normalize(rows, dim=-1) for rows in (q, k))
        if not p.agree(wanted, recurrences.chunk_gated_delta_rule(q, k, v, g, beta, None, state)):
            raise probe.UnsuitableError("its delta rule is another recurrence")
    return DeltaRule(home, name)

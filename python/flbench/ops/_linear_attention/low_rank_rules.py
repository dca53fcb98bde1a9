# SPDX-License-Identifier: Apache-2.0
"""The generalized delta rules of flbench.ops, with flash-linear-attention's arguments."""

from typing import Any

import torch
from torch import Tensor

from flbench.ops._autocast import cast
from flbench.ops._linear_attention.fla_arguments import Results, run
from flbench.ops._linear_attention.fla_reductions import run_reversed

__all__ = [
    "chunk_dplr_delta_rule",
    "chunk_iplr_delta_rule",
    "fused_recurrent_dplr_delta_rule",
    "solve_tril",
]


def chunk_dplr_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    gk: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    safe_gate: bool = False,
    chunk_size: int | None = None,
    disable_recompute: bool = False,
    cp_context: Any = None,
    lower_bound: float | None = None,
    **kwargs: Any,
) -> Results:
    """S = diag(exp gk) S + b (a'S) + k v'; out = scale S'q. Returns out and the last S.

    v is [batch, tokens, heads, V], a state is [sequences, heads, K, V], and the rest are [batch,
    tokens, heads, K]. q and k may have fewer heads.
    """
    kwargs["cp_context"] = cp_context
    common = (scale, initial_state, output_final_state, cu_seqlens, kwargs)
    return run("chunk_dplr_delta_rule", [*cast(q, k, v, a, b), gk], *common)


def fused_recurrent_dplr_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    gk: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    reverse: bool = False,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> Results:
    """As chunk_dplr_delta_rule, a token at a time. For decoding."""
    common = (scale, initial_state, output_final_state, cu_seqlens, kwargs)
    runner = run_reversed if reverse else run
    return runner("fused_recurrent_dplr_delta_rule", [*cast(q, k, v, a, b), gk], *common)


def chunk_iplr_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    **kwargs: Any,
) -> Results:
    """As chunk_dplr_delta_rule, with no decay."""
    common = (scale, initial_state, output_final_state, cu_seqlens, kwargs)
    return run("chunk_iplr_delta_rule", cast(q, k, v, a, b), *common)


def solve_tril(
    A: Tensor,
    cu_seqlens: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    output_dtype: torch.dtype | None = torch.float,
    dot_precision: str | None = None,
    method: str | None = None,
    use_graph: bool = False,
    *,
    variant: str | None = None,
) -> Tensor:
    """The inverse of I + A, for each head and chunk of C tokens in [batch, tokens, heads, C].

    C is 16, 32 or 64, and only what lies below a chunk's diagonal is used. With an
    `output_dtype` of None the result has A's. The other arguments choose among FLA's kernels, and
    are not read.
    """
    result: Tensor = torch.ops.flbench.solve_tril.default(
        A, cu_seqlens, output_dtype, variant=variant
    )
    return result

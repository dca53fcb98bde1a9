# SPDX-License-Identifier: Apache-2.0
"""The rules of flbench.ops that only decay the state and add to it, with flash-linear-attention's
arguments. Each runs as DPLR without its low-rank term."""

from typing import Any

import torch
from torch import Tensor

from flbench.ops._autocast import cast
from flbench.ops._linear_attention.fla_arguments import Results, run
from flbench.ops._linear_attention.fla_reductions import run_keeping_states

__all__ = ["chunk_gla", "chunk_retention", "chunk_simple_gla"]


def chunk_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    return_intermediate_states: bool = False,
    **kwargs: Any,
) -> Any:
    """S = diag(exp g) S + k v'; out = scale S'q. Returns out and the last S.

    The shapes are those of chunk_kda.
    """
    vectors: list[Any] = cast(q, k, v)
    zeros = vectors[0].new_zeros((*v.shape[:-1], k.shape[-1]))
    kwargs["state_v_first"] = state_v_first
    common = (scale, initial_state, output_final_state, cu_seqlens, kwargs)
    runner = run_keeping_states if return_intermediate_states else run
    return runner("chunk_dplr_delta_rule", [*vectors, zeros, zeros, g], *common)


def chunk_simple_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    g_gamma: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    **kwargs: Any,
) -> Results:
    """As chunk_gla, with one log decay for each head: `g` of [batch, tokens, heads], a constant
    `g_gamma` of [heads], or neither."""
    if g is not None and g_gamma is not None:
        raise ValueError("chunk_simple_gla: give g or g_gamma, and not both")
    wanted = v.shape[2:3] if g is None else v.shape[:3]
    if (decay := g_gamma if g is None else g) is None:
        decay = v.new_zeros(wanted)
    if decay.shape != wanted:
        raise ValueError(f"chunk_simple_gla: the decay is {list(decay.shape)}; give {list(wanted)}")
    # In f32, so that the channels' gradients are summed before they are rounded.
    decay = decay.to(torch.promote_types(decay.dtype, torch.float32))
    decays = decay.unsqueeze(-1).expand(*v.shape[:-1], k.shape[-1])
    common = (scale, initial_state, output_final_state, state_v_first, cu_seqlens)
    out, state, *_ = chunk_gla(q, k, v, decays, *common, **kwargs)
    return out, state


def chunk_retention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> Results:
    """As chunk_simple_gla, where head h has RetNet's constant decay, 1 - 2^(-5 - h)."""
    dtype = torch.promote_types(v.dtype, torch.float32)
    forgotten = torch.exp2(-5 - torch.arange(v.shape[2], dtype=dtype, device=v.device))
    common = (scale, initial_state, output_final_state)
    return chunk_simple_gla(
        q, k, v, None, torch.log1p(-forgotten), *common, cu_seqlens=cu_seqlens, **kwargs
    )

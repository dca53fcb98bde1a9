# SPDX-License-Identifier: Apache-2.0
"""RWKV's operators of flbench.ops, with flash-linear-attention's arguments."""

from typing import Any

import torch
from torch import Tensor

from flbench.ops._autocast import cast
from flbench.ops._linear_attention.fla_arguments import Results, run

__all__ = [
    "channel_mixing_rwkv7",
    "chunk_rwkv6",
    "chunk_rwkv7",
    "fused_addcmul_rwkv7",
    "fused_recurrent_rwkv7",
]


def chunk_rwkv6(
    r: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    u: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    **kwargs: Any,
) -> Results:
    """out = scale (S + diag(u) k v')'r; then S = diag(exp w) S + k v'. Returns out and the last S.

    r, k and w are [batch, tokens, heads, K], v is [batch, tokens, heads, V], and u is [heads, K].
    """
    common = (scale, initial_state, output_final_state, cu_seqlens, kwargs)
    return run("chunk_rwkv6", [*cast(r, k, v), w, u], *common)


def chunk_rwkv7(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    scale: float | None = 1.0,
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
    """chunk_dplr_delta_rule with r as the query and w as the log decay."""
    query, *others = cast(r, k, v, a, b)
    kwargs["cp_context"] = cp_context
    common = (scale, initial_state, output_final_state, cu_seqlens, kwargs)
    return run("chunk_rwkv7", [query, w, *others], *common)


def fused_recurrent_rwkv7(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = True,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> Results:
    """As chunk_rwkv7, a token at a time. For decoding. As in FLA, `scale` is K^-0.5 if None."""
    query, *others = cast(r, k, v, a, b)
    common = (scale, initial_state, output_final_state, cu_seqlens, kwargs)
    return run("fused_recurrent_rwkv7", [query, w, *others], *common)


def fused_addcmul_rwkv7(
    hidden_states: Tensor,
    delta: Tensor,
    xr: Tensor,
    xw: Tensor,
    xk: Tensor,
    xv: Tensor,
    xa: Tensor,
    xg: Tensor | None = None,
    *,
    variant: str | None = None,
) -> tuple[Tensor | None, ...]:
    """hidden_states + delta * x for each of the six x. The last is None if `xg` is."""
    *five, last = torch.ops.flbench.fused_addcmul_rwkv7.default(
        hidden_states, delta, xr, xw, xk, xv, xa, xg, variant=variant
    )
    return (*five, None if xg is None else last)


def channel_mixing_rwkv7(
    x: Tensor,
    x_prev: Tensor,
    x_k: Tensor,
    key_weight: Tensor,
    value_weight: Tensor,
    inplace: bool = False,
    *,
    variant: str | None = None,
) -> tuple[Tensor, Tensor]:
    """relu(mixed @ key_weight) ** 2 @ value_weight, where each token of [batch, tokens, d] moves by
    `x_k` towards the one before it, and the first towards `x_prev`.

    The second result is each row's last token. No argument is changed, whatever `inplace` is.
    """
    operands = cast(x, x_prev, x_k, key_weight, value_weight)
    out = torch.ops.flbench.channel_mixing_rwkv7.default(*operands, variant=variant)
    return out, x[:, -1].clone()

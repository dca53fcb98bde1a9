# SPDX-License-Identifier: Apache-2.0
"""Linear attention as its definitions read, a token at a time. These are starting files of
`flbench new NAME.py`, each with the private functions that it calls."""

import torch
import torch.nn.functional as F
from torch import Tensor


def _by_head(rows: Tensor, v: Tensor) -> Tensor:
    """In at least f32, with a head for each of v's."""
    wide = rows.to(torch.promote_types(v.dtype, torch.float32))
    return wide.repeat_interleave(v.shape[2] // max(rows.shape[2], 1), 2)


def _recur(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    g: Tensor,
    scale: float | None,
    initial_state: Tensor | None,
    bonus: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """S = diag(exp g) S + b (a'S) + k v'. The query reads S after that, or with a bonus before."""
    q, k, values, a, b, g = (_by_head(rows, v) for rows in (q, k, v, a, b, g))
    sizes = (len(q), *q.shape[2:], v.shape[3])
    state = q.new_zeros(sizes) if initial_state is None else initial_state.clone()
    out = torch.zeros_like(values)
    for t in range(q.shape[1]):
        new = k[:, t, :, :, None] * values[:, t, :, None]
        before, read = state, a[:, t, :, None] @ state
        state = g[:, t, :, :, None].exp() * state + b[:, t, :, :, None] * read + new
        seen = state if bonus is None else before + bonus[:, :, None] * new
        out[:, t] = (q[:, t, :, :, None] * seen).sum(2)
    return (out * (q.shape[3] ** -0.5 if scale is None else scale)).to(v.dtype), state


def _delta(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None,
    state: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """S = diag(exp g) S; S += beta k (v - S'k)'"""
    k, g = _by_head(k, v), _by_head(g, v)
    writer = k * beta[..., None]
    return _recur(q, writer, v, -k * g.exp(), writer, g, scale, state)


def chunk_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None,
    initial_state: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return _delta(q, k, v, g, beta, scale, initial_state)


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None,
    initial_state: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return _delta(q, k, v, g[..., None], beta, scale, initial_state)


def chunk_dplr_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    gk: Tensor,
    scale: float | None,
    initial_state: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return _recur(q, k, v, a, b, gk, scale, initial_state)


def chunk_iplr_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    scale: float | None,
    initial_state: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return _recur(q, k, v, a, b, torch.zeros_like(a), scale, initial_state)


def chunk_rwkv6(
    r: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    u: Tensor,
    scale: float | None,
    initial_state: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return _recur(r, k, v, torch.zeros_like(w), torch.zeros_like(w), w, scale, initial_state, u)


def chunk_rwkv7(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    scale: float | None,
    initial_state: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return _recur(r, k, v, a, b, w, scale, initial_state)


def chunk_gated_delta_product(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    num_householder: int,
    scale: float | None,
    initial_state: Tensor | None,
) -> tuple[Tensor, Tensor]:
    others = num_householder - 1
    last = F.pad(q[:, :, None], (0, 0, 0, 0, others, 0)).flatten(1, 2)
    first = F.pad(g[:, :, None], (0, 0, 0, others)).flatten(1, 2)
    out, state = _delta(last, k, v, first[..., None], beta, scale, initial_state)
    return out[:, others::num_householder], state


def solve_tril(A: Tensor, output_dtype: torch.dtype) -> Tensor:
    tokens, size = A.shape[1], A.shape[3]
    rows = F.pad(A.to(torch.promote_types(A.dtype, torch.float32)), (0, 0, 0, 0, 0, -tokens % size))
    lower = rows.unflatten(1, (rows.shape[1] // size, size)).transpose(2, 3).tril(-1)
    unit = torch.eye(size, device=A.device, dtype=lower.dtype)
    inverse: Tensor = torch.linalg.solve_triangular(unit + lower, unit, upper=False)
    return inverse.transpose(2, 3).flatten(1, 2)[:, :tokens].to(output_dtype)

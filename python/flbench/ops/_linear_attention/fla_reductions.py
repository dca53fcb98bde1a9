# SPDX-License-Identifier: Apache-2.0
"""flash-linear-attention's rarer arguments, each reduced to calls that our kernels take.

The functions here are called as _fla_arguments.run() is.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from flbench.ops._linear_attention.fla_arguments import Results, is_v_first, run

_DEFAULT_CHUNK = 64


def run_reversed(
    op: str,
    operands: list[Any],
    scale: float | None,
    initial_state: Tensor | None,
    output_final_state: bool,
    cu_seqlens: Tensor | None,
    kwargs: dict[str, Any],
) -> Results:
    """Takes each sequence from its last token to its first."""
    tokens = torch.arange(operands[0].shape[1], device=operands[0].device)
    order = tokens.flip(0)
    if cu_seqlens is not None:
        offsets = cu_seqlens.long()
        ends = torch.searchsorted(offsets, tokens, right=True).clamp(1, len(offsets) - 1)
        mirrored = offsets[ends - 1] + offsets[ends] - 1 - tokens
        order = mirrored.where(tokens < offsets[-1], tokens)
    turned = [operand[:, order] for operand in operands]
    out, state = run(op, turned, scale, initial_state, output_final_state, cu_seqlens, kwargs)
    return out[:, order], state


def run_by_value_channel(
    op: str,
    operands: list[Any],
    scale: float | None,
    initial_state: Tensor | None,
    output_final_state: bool,
    cu_seqlens: Tensor | None,
    kwargs: dict[str, Any],
    gv: Tensor | None = None,
    **settings: Any,
) -> Results:
    """For a `beta` or a decay for each value channel. The columns of a state do not meet, so each
    becomes a head of its own."""
    q, k, v, g, beta = operands
    heads, width = v.shape[2:]
    if g is not None:
        g = g.repeat_interleave(width, 2)
    if gv is not None:
        gv = gv.flatten(2).float()
        g = gv if g is None else g + (gv if g.dim() == 3 else gv.unsqueeze(3))
    beta = beta.flatten(2) if beta.dim() == 4 else beta.repeat_interleave(width, 2)
    for name in ("A_log", "dt_bias"):
        if settings.get(name) is not None:
            settings[name] = settings[name].reshape(heads, -1).repeat_interleave(width, 0)
    is_turned = is_v_first(kwargs)
    if initial_state is not None:
        initial_state = (initial_state if is_turned else initial_state.mT).flatten(1, 2)[..., None]
    columns = [q, k, v.flatten(2).unsqueeze(3), g, beta]
    out, state = run(
        op, columns, scale, initial_state, output_final_state, cu_seqlens, kwargs, **settings
    )
    if state is not None:
        state = state.squeeze(3).unflatten(1, (heads, width))
        state = state if is_turned else state.mT.contiguous()
    return out.view(v.shape), state


def run_keeping_states(
    op: str,
    operands: list[Any],
    scale: float | None,
    initial_state: Tensor | None,
    output_final_state: bool,
    cu_seqlens: Tensor | None,
    kwargs: dict[str, Any],
    **settings: Any,
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Also gives the state before each chunk of each sequence, in the keys' type. It waits to read
    the offsets, and makes one more call for each chunk."""
    common = (initial_state, output_final_state, cu_seqlens, dict(kwargs))
    out, final_state = run(op, operands, scale, *common, **settings)
    _, k, v, *_ = operands
    size = kwargs.get("chunk_size") or _DEFAULT_CHUNK
    is_turned = is_v_first(kwargs)
    sides = (v.shape[3], k.shape[3]) if is_turned else (k.shape[3], v.shape[3])
    zeros = k.new_zeros((len(k), v.shape[2], *sides), dtype=torch.float32)
    offsets = [0, k.shape[1]] if cu_seqlens is None else cu_seqlens.tolist()
    states = [zeros.unsqueeze(1)[:, :0]]
    for index, (begin, end) in enumerate(pairwise(offsets)):
        state: Any = zeros
        if initial_state is not None:
            state = initial_state if cu_seqlens is None else initial_state[index : index + 1]
        for first in range(begin, end, size):
            if first > begin:
                chunk = [x if x is None else x[:, first - size : first] for x in operands]
                own = {**kwargs, "state_v_first": is_turned}
                state = run(op, chunk, scale, state, True, None, own, **settings)[1]
            states.append(state.unsqueeze(1))
    return out, final_state, torch.cat(states, 1).to(k.dtype)

# SPDX-License-Identifier: Apache-2.0
"""The causal convolution of flbench.ops, with flash-linear-attention's arguments in its order."""

from typing import Any

import torch
from torch import Tensor

from flbench.ops._autocast import autocast_dtype
from flbench.ops._linear_attention.fla_arguments import refuse

__all__ = ["causal_conv1d", "causal_conv1d_update"]


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    activation: str | None = None,
    backend: str | None = None,
    cu_seqlens: Tensor | None = None,
    *,
    variant: str | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """A depthwise convolution of each token with those before it. Returns that and the last state.

    x is [batch, tokens, channels] and the weight is [channels, width]. A state is [sequences,
    channels, width], and holds the last inputs. `activation` is "silu" or None, and `residual` is
    added after it. `backend` chooses among FLA's kernels, and is not read.
    """
    refuse("causal_conv1d", **kwargs)
    low = None if x.dtype == torch.float64 else autocast_dtype(x)
    dtype = low or torch.promote_types(x.dtype, weight.dtype)
    operands = (
        t if t is None or t.dtype == dtype else t.to(dtype)
        for t in (x, weight, bias, initial_state)
    )
    y, state = torch.ops.flbench.causal_conv1d.default(
        *operands, output_final_state, activation, cu_seqlens, variant=variant
    )
    if not low and dtype != x.dtype:
        y, state = y.to(x.dtype), state.to(x.dtype)
    return y if residual is None else y + residual, state if output_final_state else None


def causal_conv1d_update(
    x: Tensor,
    cache: Tensor,
    residual: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    *,
    variant: str | None = None,
) -> tuple[Tensor, Tensor]:
    """One more token of each sequence. It updates the state `cache` in place, and returns it too.

    x is [sequences, channels], or has a further dimension of 1 before the channels.
    """
    if weight is None:
        raise TypeError("causal_conv1d_update needs a weight")
    if cache.dim() != 3 or x.shape[-1:] != cache.shape[1:2] or x.numel() != cache.shape[:2].numel():
        raise ValueError(
            f"causal_conv1d_update: x and the cache are {list(x.shape)} and {list(cache.shape)}; "
            "give [sequences, channels] and [sequences, channels, width]"
        )
    tokens = x.reshape(cache.shape[0], 1, cache.shape[1])
    # Autograd saves the state that the convolution read.
    before = cache.clone() if torch.is_grad_enabled() else cache
    y, after = causal_conv1d(tokens, weight, bias, None, before, True, activation, variant=variant)
    assert after is not None
    y = y.view(x.shape)
    return y if residual is None else y + residual, cache.copy_(after)

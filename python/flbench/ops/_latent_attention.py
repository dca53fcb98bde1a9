# SPDX-License-Identifier: Apache-2.0
"""The multi-head latent attention of flbench.ops."""

import torch
import torch.nn.functional as F
from torch import Tensor

from flbench.ops._autocast import cast
from flbench.ops._operator import add_composition

__all__ = ["mla_decode_attention"]


def mla_decode_attention(
    query: Tensor,
    cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    *,
    scale: float | None = None,
    value_width: int = 512,
    variant: str | None = None,
) -> Tensor:
    """Each sequence's query, [batch, heads, width], against its `lengths[b]` cached latent rows.

    The cache is [pages, page size, width], or has FlashMLA's one head before the width. A row is
    the key of every head, and its first `value_width` channels are the value. block_table[b] lists
    sequence b's pages in order. That and `lengths` are int32. The scale defaults to width^-0.5.

    `query` may be [batch, queries, heads, width]. Those are the sequence's last tokens, whose rows
    are in the cache already, and none sees a later one.
    """
    has_several = query.ndim == 4
    result: Tensor = torch.ops.flbench.mla_decode_attention.default(
        *cast(
            query.flatten(0, 1) if has_several else query,
            cache.squeeze(2) if cache.ndim == 4 else cache,
        ),
        block_table,
        lengths,
        scale=scale,
        value_width=value_width,
        queries=query.shape[1] if has_several else 1,
        variant=variant,
    )
    return result.view(*query.shape[:2], *result.shape[1:]) if has_several else result


def _composed(
    query: Tensor, cache: Tensor, block_table: Tensor, lengths: Tensor, scale: float | None
) -> Tensor:
    keys = cache[block_table].flatten(1, 2)
    is_seen = torch.arange(keys.shape[1], device=keys.device) < lengths.view(-1, 1, 1)
    return F.scaled_dot_product_attention(query, keys, keys[..., :512], is_seen, scale=scale)


add_composition("mla_decode_attention", _composed)

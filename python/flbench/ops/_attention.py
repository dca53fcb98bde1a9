# SPDX-License-Identifier: Apache-2.0
"""The attention operators of flbench.ops."""

import inspect
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from flbench import _native
from flbench.ops._autocast import cast
from flbench.ops._direct import direct
from flbench.ops._subclasses import alignment_of, declines, is_causal_bias

__all__ = ["paged_decode_attention", "scaled_dot_product_attention", "varlen_attention"]


_DENSE = "scaled_dot_product_attention"


def _route_of(op: str) -> str:
    route: str = _native.call("route_of", op)
    return route


# As torch.compiler.assume_constant_result marks it, which takes seconds to import Dynamo.
_route_of._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _seed(
    seed: int | Tensor | None, dropout_p: float, query: Tensor, variant: str | None
) -> Tensor | None:
    """One that is not given comes from the device's generator, so a CUDA graph draws it anew."""
    if dropout_p == 0 or (seed is None and variant == "stock"):
        return None
    if seed is None:
        return torch.randint(2**63 - 1, (1,), device=query.device)
    if isinstance(seed, Tensor):
        return seed.to(query.device)
    return torch.full((1,), (seed + 2**63) % 2**64 - 2**63, device=query.device)


def _refuse_overrides(*operands: Tensor | None) -> None:
    """A class with its own __torch_function__ may mean nothing outside PyTorch's function."""
    usual = (vars(Tensor)["__torch_function__"], torch._C._disabled_torch_function_impl)
    for operand in operands:
        if (
            operand is not None
            and inspect.getattr_static(operand, "__torch_function__") not in usual
        ):
            raise TypeError(
                f"scaled_dot_product_attention: a {type(operand).__name__} works only with "
                "PyTorch's own arguments; give plain tensors with window_size, align, seed, "
                "softcap or sinks, or with both a mask and is_causal"
            )


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    align: str = "top_left",
    window_size: Sequence[int] = (-1, -1),
    seed: int | Tensor | None = None,
    deterministic: bool = False,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    variant: str | None = None,
) -> Tensor:
    """As torch.nn.functional.scaled_dot_product_attention. A mask may go with `is_causal`.

    A query's own key is that of its index, or with align="bottom_right" counted from the end.
    `window_size` is how many keys it sees before and after that one, with -1 for all. Dropout with
    one `seed` keeps the same weights in every call. `deterministic` makes the backward repeat bit
    for bit.

    `softcap` turns each scaled score x into softcap * tanh(x / softcap), before the mask. `sinks`
    has one more logit for each head's softmax, which has no value.
    """
    # Any other call needs a seed, or more dimensions.
    if dropout_p == 0 and seed is None and type(query) is Tensor and query.ndim == 4:
        usual = (query, key, value, attn_mask, 0.0, is_causal, scale, enable_gqa, align)
        done = direct(_DENSE, *usual, window_size, None, deterministic, softcap, sinks, variant)
        if done is not None:
            return done
    has_window = tuple(window_size) != (-1, -1)
    if is_causal_bias(attn_mask):
        if is_causal:
            raise ValueError("attn_mask is a CausalBias; leave is_causal out")
        if corner := alignment_of(attn_mask, query, key):
            attn_mask, is_causal, align = None, True, corner
    is_pytorchs = not has_window and seed is None and softcap is None and sinks is None
    is_pytorchs &= not is_causal or (attn_mask is None and align == "top_left")
    if declines("scaled_dot_product_attention", variant, query, key, value, attn_mask):
        if is_pytorchs:
            return F.scaled_dot_product_attention(
                query,
                key,
                value,
                attn_mask,
                dropout_p,
                is_causal,
                scale=scale,
                enable_gqa=enable_gqa,
            )
        _refuse_overrides(query, key, value, attn_mask)
        variant = "stock"
    # `auto` leaves PyTorch's own dropout to PyTorch, which takes no seed.
    is_stocks = (
        dropout_p > 0
        and is_pytorchs
        and not deterministic
        and not torch.are_deterministic_algorithms_enabled()
        and (variant or _route_of(_DENSE)) == "auto"
    )
    tensors = cast(query, key, value, attn_mask)
    lacking = 4 - query.dim() if all(2 <= t.dim() == query.dim() < 4 for t in (key, value)) else 0
    if lacking:
        tensors[:3] = [t if t is None else t[(None,) * lacking] for t in tensors[:3]]
    result: Tensor = torch.ops.flbench.scaled_dot_product_attention.default(
        *tensors,
        dropout_p,
        is_causal,
        scale=scale,
        enable_gqa=enable_gqa,
        align=align,
        window_size=window_size,
        seed=_seed(seed, dropout_p, query, "stock" if is_stocks else variant),
        deterministic=deterministic,
        softcap=softcap,
        sinks=sinks,
        variant=variant,
    )[0]
    return result.squeeze(tuple(range(lacking))) if lacking else result


def varlen_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens: Tensor,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen: int | None = None,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    align: str = "bottom_right",
    window_size: Sequence[int] = (-1, -1),
    seed: int | Tensor | None = None,
    deterministic: bool = False,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    variant: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Attention within each of some sequences that lie end to end in [tokens, heads, channels].

    Sequence n has the rows from cu_seqlens[n] to cu_seqlens[n + 1], which are int32. The keys have
    `cu_seqlens_k` if their lengths differ. `max_seqlen` is a bound on all lengths, which saves the
    baseline memory and stock time. Returns the result, and each query's log-sum-exp as float32
    [heads, tokens], which has no gradient.
    """
    results: tuple[Tensor, Tensor] = torch.ops.flbench.varlen_attention.default(
        *cast(query, key, value),
        cu_seqlens,
        cu_seqlens_k,
        max_seqlen,
        dropout_p=dropout_p,
        is_causal=is_causal,
        scale=scale,
        align=align,
        window_size=window_size,
        seed=_seed(seed, dropout_p, query, None),
        deterministic=deterministic,
        softcap=softcap,
        sinks=sinks,
        variant=variant,
    )
    return results


def paged_decode_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    variant: str | None = None,
) -> Tensor:
    """One query for each sequence, [batch, heads, channels], against its `lengths[b]` cached keys.

    The caches are [pages, page size, key heads, channels], and block_table[b] lists sequence b's
    pages in order. That and `lengths` are int32. With a `window`, only so many last keys are seen.

    `query` may be [batch, queries, heads, channels]. Those are the sequence's last tokens, whose
    keys are in the cache already, and none sees a later one.
    """
    if query.ndim == 3:
        usual = (query, key_cache, value_cache, block_table, lengths, scale, window)
        if (
            done := direct("paged_decode_attention", *usual, softcap, sinks, 1, variant)
        ) is not None:
            return done
    has_several = query.ndim == 4
    result: Tensor = torch.ops.flbench.paged_decode_attention.default(
        *cast(query.flatten(0, 1) if has_several else query, key_cache, value_cache),
        block_table,
        lengths,
        scale=scale,
        window=window,
        softcap=softcap,
        sinks=sinks,
        queries=query.shape[1] if has_several else 1,
        variant=variant,
    )
    return result.view(*query.shape[:2], *result.shape[1:]) if has_several else result

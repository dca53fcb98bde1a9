# SPDX-License-Identifier: Apache-2.0
"""Operators on cpu, cuda or flagos tensors, with autograd and PyTorch's own arguments.

`variant` chooses the kernel of one call and of its backward. Without it the routes decide, and
the default is "optimized".
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F

from flbench import _compositions
from flbench._attention import (
    paged_decode_attention,
    scaled_dot_product_attention,
    varlen_attention,
)
from flbench._autocast import is_widened, widen
from flbench._delta_rules import (
    chunk_gated_delta_product,
    chunk_gated_delta_rule,
    chunk_kda,
    fused_recurrent_gated_delta_rule,
    fused_recurrent_kda,
)
from flbench._losses import cross_entropy, linear_cross_entropy
from flbench._low_rank_rules import (
    chunk_dplr_delta_rule,
    chunk_iplr_delta_rule,
    fused_recurrent_dplr_delta_rule,
    solve_tril,
)
from flbench._products import (
    addmm,
    bmm,
    grouped_mm,
    linear,
    linear_act,
    linear_swiglu,
    mm,
    scaled_mm,
)
from flbench._rwkv import (
    channel_mixing_rwkv7,
    chunk_rwkv6,
    chunk_rwkv7,
    fused_addcmul_rwkv7,
    fused_recurrent_rwkv7,
)
from flbench._subclasses import declines

__all__ = [
    "adamw",
    "add_rms_norm",
    "addmm",
    "bmm",
    "channel_mixing_rwkv7",
    "chunk_dplr_delta_rule",
    "chunk_gated_delta_product",
    "chunk_gated_delta_rule",
    "chunk_iplr_delta_rule",
    "chunk_kda",
    "chunk_rwkv6",
    "chunk_rwkv7",
    "cross_entropy",
    "fused_addcmul_rwkv7",
    "fused_recurrent_dplr_delta_rule",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_kda",
    "fused_recurrent_rwkv7",
    "geglu",
    "gelu",
    "grouped_mm",
    "layer_norm",
    "linear",
    "linear_act",
    "linear_cross_entropy",
    "linear_swiglu",
    "log_softmax",
    "mm",
    "paged_decode_attention",
    "rms_norm",
    "rope",
    "scaled_dot_product_attention",
    "scaled_mm",
    "silu",
    "softmax",
    "solve_tril",
    "swiglu",
    "varlen_attention",
]


def gelu(
    input: torch.Tensor, approximate: str = "none", *, variant: str | None = None
) -> torch.Tensor:
    """As torch.nn.functional.gelu."""
    if declines("gelu", variant, input):
        return F.gelu(input, approximate=approximate)
    result: torch.Tensor = torch.ops.flbench.gelu.default(
        input, approximate=approximate, variant=variant
    )
    return result


def softmax(
    input: torch.Tensor, dim: int, dtype: torch.dtype | None = None, *, variant: str | None = None
) -> torch.Tensor:
    """As torch.softmax."""
    if declines("softmax", variant, input):
        return F.softmax(input, dim, dtype=dtype)
    source = widen("softmax", input)[0] if dtype is None else input.to(dtype)
    result: torch.Tensor = torch.ops.flbench.softmax.default(source, dim, variant=variant)
    return result


def log_softmax(
    input: torch.Tensor, dim: int, dtype: torch.dtype | None = None, *, variant: str | None = None
) -> torch.Tensor:
    """As torch.log_softmax."""
    if declines("log_softmax", variant, input):
        return F.log_softmax(input, dim, dtype=dtype)
    source = widen("log_softmax", input)[0] if dtype is None else input.to(dtype)
    result: torch.Tensor = torch.ops.flbench.log_softmax.default(source, dim, variant=variant)
    return result


def silu(input: torch.Tensor, inplace: bool = False, *, variant: str | None = None) -> torch.Tensor:
    """As torch.nn.functional.silu. In place, the result is copied back."""
    if declines("silu", variant, input):
        return F.silu(input, inplace)
    source = input.clone() if inplace and input.requires_grad else input
    result: torch.Tensor = torch.ops.flbench.silu.default(source, variant=variant)
    return input.copy_(result) if inplace else result


def swiglu(gate: torch.Tensor, up: torch.Tensor, *, variant: str | None = None) -> torch.Tensor:
    """silu(gate) * up"""
    if declines("swiglu", variant, gate, up):
        return _compositions.swiglu(gate, up)
    result: torch.Tensor = torch.ops.flbench.swiglu.default(gate, up, variant=variant)
    return result


def geglu(
    gate: torch.Tensor, up: torch.Tensor, approximate: str = "none", *, variant: str | None = None
) -> torch.Tensor:
    """gelu(gate, approximate) * up"""
    if declines("geglu", variant, gate, up):
        return _compositions.geglu(gate, up, approximate)
    result: torch.Tensor = torch.ops.flbench.geglu.default(
        gate, up, approximate=approximate, variant=variant
    )
    return result


def layer_norm(
    input: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
    *,
    variant: str | None = None,
) -> torch.Tensor:
    """As torch.nn.functional.layer_norm."""
    if declines("layer_norm", variant, input, weight, bias):
        return F.layer_norm(input, normalized_shape, weight, bias, eps)
    source, weight, bias = widen("layer_norm", input, weight, bias)
    result: torch.Tensor = torch.ops.flbench.layer_norm.default(
        source, normalized_shape, weight, bias, eps, variant=variant
    )[0]
    return result


def rms_norm(
    input: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    eps: float | None = None,
    *,
    variant: str | None = None,
) -> torch.Tensor:
    """As torch.nn.functional.rms_norm."""
    if declines("rms_norm", variant, input, weight):
        return F.rms_norm(input, list(normalized_shape), weight, eps)
    source, weight = widen("rms_norm", input, weight)
    result: torch.Tensor = torch.ops.flbench.rms_norm.default(
        source, normalized_shape, weight, eps, variant=variant
    )[0]
    return result


def add_rms_norm(
    input: torch.Tensor,
    residual: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    eps: float | None = None,
    *,
    variant: str | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """rms_norm of input + residual, and that sum, which is the next layer's residual."""
    if declines("add_rms_norm", variant, input, residual, weight):
        total = input + residual
        return F.rms_norm(total, list(normalized_shape), weight, eps), total
    if is_widened("rms_norm", input) and not input.dtype == residual.dtype == torch.float32:
        total = input + residual
        return rms_norm(total, normalized_shape, weight, eps, variant=variant), total
    normalized, total, _ = torch.ops.flbench.add_rms_norm.default(
        input, residual, normalized_shape, weight, eps, variant=variant
    )
    return normalized, total


def rope(
    input: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, *, variant: str | None = None
) -> torch.Tensor:
    """Rotary position embedding: input * cos + rotate_half(input) * sin, as Llama has it.

    The tables broadcast against the input, so for [batch, heads, tokens, channels] they are
    [tokens, channels] or [batch, 1, tokens, channels]. If they are narrower, only that many of the
    first channels turn. Types are promoted as by the formula.
    """
    if declines("rope", variant, input, cos, sin):
        return _compositions.rope(input, cos, sin)
    if not input.dtype == cos.dtype == sin.dtype:
        dtype = torch.promote_types(input.dtype, torch.promote_types(cos.dtype, sin.dtype))
        input, cos, sin = input.to(dtype), cos.to(dtype), sin.to(dtype)
    result: torch.Tensor = torch.ops.flbench.rope.default(input, cos, sin, variant=variant)
    return result


def adamw(
    params: Sequence[torch.Tensor],
    grads: Sequence[torch.Tensor],
    exp_avgs: Sequence[torch.Tensor],
    exp_avg_sqs: Sequence[torch.Tensor],
    max_exp_avg_sqs: Sequence[torch.Tensor],
    state_steps: Sequence[torch.Tensor],
    *,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    weight_decay: float = 1e-2,
    eps: float = 1e-8,
    amsgrad: bool = False,
    maximize: bool = False,
    grad_scale: torch.Tensor | None = None,
    found_inf: torch.Tensor | None = None,
    variant: str | None = None,
) -> None:
    """One step in place, as torch._fused_adamw_.

    Each of `state_steps` is an f32 tensor on the parameters' device that holds the number of this
    step, from 1. The caller advances it. `max_exp_avg_sqs` may be empty without `amsgrad`.
    """
    if not params:
        return
    lists = (params, grads, exp_avgs, exp_avg_sqs, max_exp_avg_sqs, state_steps)
    update: Callable[..., None] = partial(torch.ops.flbench.adamw.default, variant=variant)
    if declines("adamw", variant, *params, *grads):
        update = torch._fused_adamw_
    update(
        *lists,
        lr=lr,
        beta1=beta1,
        beta2=beta2,
        weight_decay=weight_decay,
        eps=eps,
        amsgrad=amsgrad,
        maximize=maximize,
        grad_scale=grad_scale,
        found_inf=found_inf,
    )

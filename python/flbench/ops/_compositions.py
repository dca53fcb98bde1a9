# SPDX-License-Identifier: Apache-2.0
"""Operators as a PyTorch user writes them, with their primitives' arguments. torch.compile is given
these as a peer, and they are the starting files of `flbench new NAME.py`, so each stands alone.

An operator whose function in flbench.ops has the decorator @operator needs none here."""

import torch
import torch.nn.functional as F
from torch import Tensor


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    return F.gelu(input, approximate=approximate)


def silu(input: Tensor) -> Tensor:
    return F.silu(input)


def geglu(gate: Tensor, up: Tensor, approximate: str = "none") -> Tensor:
    return F.gelu(gate, approximate=approximate) * up


def softmax(input: Tensor, dim: int) -> Tensor:
    return F.softmax(input, dim)


def log_softmax(input: Tensor, dim: int) -> Tensor:
    return F.log_softmax(input, dim)


def layer_norm(
    input: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    return F.layer_norm(input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor, normalized_shape: list[int], weight: Tensor | None, eps: float
) -> Tensor:
    return F.rms_norm(input, normalized_shape, weight, eps)


def add_rms_norm(
    input: Tensor, residual: Tensor, normalized_shape: list[int], weight: Tensor | None, eps: float
) -> tuple[Tensor, Tensor]:
    total = input + residual
    return F.rms_norm(total, normalized_shape, weight, eps), total


def rope(input: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    width = cos.shape[-1]
    x, half = input[..., :width], width // 2
    turned = x * cos + torch.cat((-x[..., half:], x[..., :half]), -1) * sin
    return turned if width == input.shape[-1] else torch.cat((turned, input[..., width:]), -1)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
) -> Tensor:
    return F.cross_entropy(
        input,
        target,
        weight,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
    )


def linear_cross_entropy(
    input: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None,
    class_weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
) -> Tensor:
    return F.cross_entropy(
        F.linear(input, weight, bias),
        target,
        class_weight,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
    ).float()


def adamw(
    params: list[Tensor],
    grads: list[Tensor],
    exp_avgs: list[Tensor],
    exp_avg_sqs: list[Tensor],
    state_steps: list[Tensor],
    lr: float,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
) -> None:
    for p, grad, average, square, step in zip(
        params, grads, exp_avgs, exp_avg_sqs, state_steps, strict=True
    ):
        g = grad.float()
        m = beta1 * average.float() + (1 - beta1) * g
        v = beta2 * square.float() + (1 - beta2) * g * g
        scale = (v / (1 - beta2**step)).sqrt() + eps
        p.copy_(p.float() * (1 - lr * weight_decay) - lr / (1 - beta1**step) * m / scale)
        average.copy_(m)
        square.copy_(v)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return torch.mm(input, mat2)


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, beta: float, alpha: float) -> Tensor:
    return torch.addmm(input, mat1, mat2, beta=beta, alpha=alpha)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return torch.bmm(input, mat2)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(input, weight, bias)


def linear_act(input: Tensor, weight: Tensor, bias: Tensor | None, approximate: str) -> Tensor:
    return F.gelu(F.linear(input, weight, bias), approximate=approximate)


def linear_swiglu(input: Tensor, gate_weight: Tensor, up_weight: Tensor) -> Tensor:
    return F.silu(F.linear(input, gate_weight)) * F.linear(input, up_weight)


def grouped_mm(mat_a: Tensor, mat_b: Tensor, offs: Tensor) -> Tensor:
    parts = mat_a.tensor_split(offs[:-1].tolist())
    return torch.cat([part @ weight for part, weight in zip(parts, mat_b, strict=True)])


def moe(
    input: Tensor,
    expert_ids: Tensor,
    routing_weights: Tensor,
    gate_up_weight: Tensor,
    down_weight: Tensor,
    activation: str = "silu",
) -> Tensor:
    approximate = {"silu": None, "gelu": "none", "gelu_tanh": "tanh"}[activation]
    out = torch.zeros_like(input, dtype=torch.promote_types(input.dtype, torch.float32))
    for expert, (gate_up, down) in enumerate(zip(gate_up_weight, down_weight, strict=True)):
        tokens, slots = torch.where(expert_ids == expert)
        gate, up = F.linear(input[tokens], gate_up).tensor_split(2, -1)
        activated = F.silu(gate) if approximate is None else F.gelu(gate, approximate=approximate)
        rows = F.linear(activated * up, down).to(out.dtype) * routing_weights[tokens, slots, None]
        out = out.index_add(0, tokens, rows)
    return out.to(input.dtype)


def scaled_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None,
    out_dtype: torch.dtype,
) -> Tensor:
    scaled = mat_a.float() @ mat_b.float() * scale_a * scale_b
    return (scaled if bias is None else scaled + bias).to(out_dtype)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    if is_causal and attn_mask is not None:
        raise NotImplementedError("it takes a mask or is_causal, and not both")
    return F.scaled_dot_product_attention(
        query, key, value, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
    )


def varlen_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens: Tensor,
    cu_seqlens_k: Tensor | None,
    is_causal: bool,
    scale: float | None,
    align: str,
) -> Tensor:
    if is_causal and cu_seqlens_k is not None and align != "top_left":
        raise NotImplementedError("it aligns unequal lengths to the top left")
    key_offsets = cu_seqlens if cu_seqlens_k is None else cu_seqlens_k
    parts = [
        tensor.transpose(0, 1)[None].tensor_split(offsets[1:-1].tolist(), 2)
        for tensor, offsets in [(query, cu_seqlens), (key, key_offsets), (value, key_offsets)]
    ]
    results = [
        F.scaled_dot_product_attention(q, k, v, is_causal=is_causal, scale=scale, enable_gqa=True)
        for q, k, v in zip(*parts, strict=True)
    ]
    return torch.cat(results, 2)[0].transpose(0, 1)


def paged_decode_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    scale: float | None,
) -> Tensor:
    k, v = (cache[block_table].flatten(1, 2).transpose(1, 2) for cache in (key_cache, value_cache))
    is_seen = torch.arange(k.shape[2], device=k.device) < lengths.view(-1, 1, 1, 1)
    groups = query.unflatten(1, (k.shape[1], query.shape[1] // max(k.shape[1], 1)))
    return F.scaled_dot_product_attention(groups, k, v, is_seen, scale=scale).flatten(1, 2)


def fused_addcmul_rwkv7(
    hidden_states: Tensor,
    delta: Tensor,
    xr: Tensor,
    xw: Tensor,
    xk: Tensor,
    xv: Tensor,
    xa: Tensor,
    xg: Tensor,
) -> list[Tensor]:
    return [torch.addcmul(hidden_states, delta, x) for x in (xr, xw, xk, xv, xa, xg)]


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    activation: str | None = None,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    width, wide = weight.shape[1], torch.promote_types(x.dtype, torch.float32)
    offsets = [0, x.shape[1]] if cu_seqlens is None else cu_seqlens.tolist()
    rows, states = [], []
    for index in range(len(offsets) - 1):
        own = x[:, offsets[index] : offsets[index + 1]].mT
        if initial_state is None:
            own = F.pad(own, (width, 0))
        else:
            own = torch.cat([initial_state[index : index + len(own)], own], 2)
        filtered = (own.to(wide).unfold(2, width, 1)[:, :, 1:] * weight.unsqueeze(1)).sum(3).mT
        rows.append(filtered if bias is None else filtered + bias)
        states.append(own[..., -width:])
    y = F.pad(torch.cat(rows, 1), (0, 0, 0, x.shape[1] - offsets[-1]))
    state = torch.cat(states) if output_final_state else x.new_empty(0)
    return (y if activation is None else F.silu(y)).to(x.dtype), state


def channel_mixing_rwkv7(
    x: Tensor, x_prev: Tensor, x_k: Tensor, key_weight: Tensor, value_weight: Tensor
) -> Tensor:
    before = torch.cat((x_prev.reshape(len(x), 1, x.shape[2]), x), 1)[:, :-1]
    return (torch.addcmul(x, before - x, x_k) @ key_weight).relu().square() @ value_weight

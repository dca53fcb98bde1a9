# SPDX-License-Identifier: Apache-2.0
"""Rewrites that change only the rounding: reordered, split and fused."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .rewriting import MATMULS, NORMS, Rules, each, norms_by, softmaxes_by, with_operands


def _split_k(op: Any, *args: Any, **kwargs: Any) -> Any:
    a, b = args[-2:]
    half = a.shape[-1] // 2
    first = op(*args[:-2], a[..., :half], b[..., :half, :], **kwargs)
    return first + kwargs.get("alpha", 1) * (a[..., half:] @ b[..., half:, :])


def _split_channels(op: Any, x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    half, is_transposed = x.shape[1] // 2, rest[3]
    if half == 0 or rest[-1] != 1:
        return op(x, weight, bias, *rest)
    weights = weight.tensor_split([half], 0 if is_transposed else 1)
    return op(x[:, half:], weights[1], None, *rest) + op(x[:, :half], weights[0], bias, *rest)


def _in_order(op: Any, x: Tensor, dims: Any = None, keepdim: bool = False, **kwargs: Any) -> Any:
    """One accumulator. NumPy's running sum is in f32, and PyTorch's is not."""
    like = op(x, **kwargs) if dims is None else op(x, dims, keepdim, **kwargs)
    dims = list(dims or range(x.dim()))
    rows = x.movedim(dims, list(range(-len(dims), 0))).reshape(like.numel(), -1)
    values = (rows.float() if x.itemsize == 2 else rows).detach().cpu().numpy()
    total = torch.from_numpy(values.cumsum(-1)[:, -1]).to(x.device)
    return (total / rows.shape[1] if "mean" in str(op) else total).view(like.shape).to(like.dtype)


def _in_two_blocks(x: Tensor, dim: int) -> Tensor:
    """As an online softmax merges them."""
    parts = [part.logsumexp(dim, keepdim=True) for part in x.chunk(2, dim)]
    return torch.logaddexp(*parts) if len(parts) == 2 else parts[0]


def _by_exp2(op: Any, x: Tensor, dim: int, *_: Any) -> Tensor:
    scaled = (x.float() if x.itemsize == 2 else x) * math.log2(math.e)
    weights = torch.exp2(scaled - scaled.amax(dim, keepdim=True))
    return (weights * weights.sum(dim, keepdim=True).reciprocal()).to(x.dtype).contiguous()


def _widened(op: Any, *args: Any, **kwargs: Any) -> Any:
    """As a fused kernel keeps what it has not stored."""
    narrow = args[0].dtype
    wide = torch.float32 if narrow.itemsize == 2 else torch.float64
    found = op(
        *tree_map_only(Tensor, lambda t: t.to(wide) if t.is_floating_point() else t, args), **kwargs
    )
    return tree_map_only(Tensor, lambda t: t.to(narrow) if t.dtype == wide else t, found)


def _gelu(op: Any, x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "none":
        return 0.5 * x * (1 + torch.erf(x * math.sqrt(0.5)))
    return x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


def _divided(op: Any, x: Tensor, by: Any, **kwargs: Any) -> Any:
    return op(x, by, **kwargs) if kwargs or torch.is_tensor(by) else x * (1 / by)


REWRITES: dict[str, Rules] = {
    "matmul with K reversed": with_operands(lambda a, b: (a.flip(-1), b.flip(-2))),
    "split-K matmul": each(MATMULS, _split_k),
    "convolution split by channels": {"convolution": _split_channels},
    "sums in order": each(("sum", "mean"), _in_order),
    "online softmax": softmaxes_by(_in_two_blocks),
    "softmax by exp2": each(("_softmax", "_safe_softmax"), _by_exp2),
    "norm in steps": norms_by(lambda x, mean, var, eps, _: (x - mean) / (var + eps).sqrt()),
    "norm as scale and shift": norms_by(
        lambda x, mean, var, eps, _: x * (var + eps).rsqrt() - mean * (var + eps).rsqrt()
    ),
    "activations from their formulas": {
        "gelu": _gelu,
        "tanh": lambda op, x: 2 * torch.sigmoid(2 * x) - 1,
        "sigmoid": lambda op, x: (1 / (1 + torch.exp(-x.float()))).to(x.dtype),
        "silu": lambda op, x: x * torch.sigmoid(x),
        "mish": lambda op, x: x * torch.tanh(F.softplus(x)),
        "hardswish": lambda op, x: x * ((x + 3).clamp(0, 6) / 6),
        "elu": lambda op, x, alpha=1, scale=1, rate=1: scale
        * torch.where(x > 0, x, alpha * ((x * rate).exp() - 1)),
    },
    "division by a reciprocal": {"div": _divided},
    "wider intermediates": each(
        (*MATMULS, *NORMS[:2], "convolution", "cumsum", "exp", "gelu", "logsumexp", "_softmax"),
        _widened,
    ),
}

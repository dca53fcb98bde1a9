# SPDX-License-Identifier: Apache-2.0
"""The case of an operator's benchmark that a real call amounts to."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from flbench._losses import REDUCTIONS

Params = dict[str, str]

PRODUCTS = (
    "mm",
    "addmm",
    "bmm",
    "linear",
    "linear_act",
    "linear_swiglu",
    "grouped_mm",
    "scaled_mm",
)

ATTENTION = ("scaled_dot_product_attention", "varlen_attention", "paged_decode_attention")

_DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
_DEFAULTS = {
    "approximate": "none",
    "bias": "no",
    "causal": "no",
    "deterministic": "no",
    "dim": "-1",
    "dims": "1",
    "dropout_pct": "0",
    "group": "1",
    "head": "64",
    "householders": "2",
    "l2norm": "no",
    "layout": "contiguous",
    "mask": "none",
    "mode": "plain",
    "order": "bhsd",
    "output": "f32",
    "page": "16",
    "reduction": "mean",
    "rotated": "0",
    "sequences": "0",
    "smoothing_pct": "0",
    "value_head": "0",
    "weights": "none",
    "window": "0",
}


def dtype_name(dtype: torch.dtype) -> str:
    return _DTYPES.get(dtype) or str(dtype).removeprefix("torch.")


def shape_name(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "1"


def _layout(tensor: torch.Tensor) -> str:
    """The nearest of the harness's."""
    if tensor.is_contiguous():
        return (
            "contiguous" if tensor.storage_offset() * tensor.element_size() % 16 == 0 else "offset"
        )
    if 0 in tensor.stride():
        return "expanded"
    if tensor.stride(-1) == 1:
        return "padded"
    return "transposed" if 1 in tensor.stride() else "strided"


def _loss_options(named: Mapping[str, Any], weights: str) -> dict[str, Any]:
    reduction = named.get("reduction", "mean")
    return {
        "reduction": reduction if isinstance(reduction, str) else REDUCTIONS[reduction],
        "smoothing_pct": round(100 * named.get("label_smoothing", 0)),
        "weights": "none" if named.get(weights) is None else "classes",
    }


def _adamw(params: Sequence[torch.Tensor], named: Mapping[str, Any]) -> dict[str, Any]:
    """As many tensors and elements. In a case, matrices alternate with vectors of their width."""
    largest = max(params, key=torch.Tensor.numel)
    width, count = max(largest.shape[-1:].numel(), 1), min(len(params), 4096)
    rows = (sum(p.numel() for p in params) / width - count // 2) / ((count + 1) // 2)
    mode = "amsgrad" if named.get("amsgrad") else "plain"
    return {"shape": shape_name((max(round(rows), 1), width)), "tensors": count, "mode": mode}


def _rope(x: torch.Tensor, cos: torch.Tensor) -> dict[str, Any]:
    shape = x.transpose(1, 2).shape if x.dim() == 4 else x.shape
    is_shared = cos.dim() < x.dim() or cos.shape[0] < x.shape[0]
    return {
        "shape": shape_name(shape),
        "positions": "shared" if is_shared else "per_row",
        "rotated": cos.shape[-1] if cos.shape[-1] < x.shape[-1] else 0,
    }


def _product(op: str, named: Mapping[str, Any]) -> Params | None:
    named = {name: value for name, value in named.items() if name != "grad_output"}
    first = "mat1" if op == "addmm" else next(iter(named))
    second = [name for name in named if name != first and (op != "addmm" or name == "mat2")]
    a, b = named[first], named[second[0]] if second else None
    if not (torch.is_tensor(a) and torch.is_tensor(b)) or a.dim() < 1 or b.dim() < 2:
        return None
    dtype = named.get("out_dtype", torch.bfloat16) if op == "scaled_mm" else a.dtype
    if dtype not in _DTYPES or a.is_nested or (a.layout, b.layout) != (torch.strided,) * 2:
        return None
    is_linear = op.startswith("linear")
    rows = a.shape[:-1] if is_linear and a.dim() > 1 else (*b.shape[:-2], *a.shape[-2:-1])
    sizes = (*(rows or [1]), b.shape[0 if is_linear else -1], a.shape[-1])
    found = {"shape": shape_name(sizes), "dtype": dtype_name(dtype)}
    if op in ("mm", "addmm", "bmm", "grouped_mm"):
        found["factors"] = "".join("n" if t.stride(-1) == 1 else "t" for t in (a, b))
    if op in ("linear", "linear_act", "scaled_mm"):
        found["bias"] = "no" if named.get("bias") is None else "yes"
    if op == "linear_act":
        found["approximate"] = named.get("approximate", "none")
    if op == "addmm" and named.get("self", named.get("input", a)).dim() == 2:
        found["addend"] = "matrix"
    if op == "scaled_mm" and "scale_a" in named and named["scale_a"].numel() > 1:
        found["scales"] = "rows"
    return found


def _attention(op: str, named: Mapping[str, Any]) -> dict[str, Any] | None:
    q = named["query"]
    k, v = (named.get(name, named.get(f"{name}_cache")) for name in ("key", "value"))
    ranks = {"varlen_attention": (3, 3, 3), "paged_decode_attention": (3, 4, 4)}.get(op, (4, 4, 4))
    if (q.dim(), k.dim(), v.dim()) != ranks or q.dtype not in _DTYPES or q.is_nested:
        return None
    key_heads = k.shape[2 if op == "paged_decode_attention" else 1]
    if 0 in (*q.shape, *v.shape) or max(q.shape[-1], v.shape[-1]) > 256 or q.shape[1] % key_heads:
        return None
    found = {
        "dtype": dtype_name(q.dtype),
        "head": q.shape[-1],
        "value_head": 0 if v.shape[-1] == q.shape[-1] else v.shape[-1],
        "group": q.shape[1] // key_heads,
    }
    if op == "paged_decode_attention":
        shape = shape_name((*q.shape[:2], named["block_table"].shape[1] * k.shape[1]))
        return found | {"shape": shape, "page": k.shape[1], "window": named.get("window") or 0}
    is_packed = op == "varlen_attention"
    align = named.get("align", "bottom_right" if is_packed else "top_left")
    found |= {
        "causal": align if named.get("is_causal") else "no",
        "window": named.get("window_size", [-1])[0] + 1,
        "dropout_pct": min(round(100 * named.get("dropout_p", 0)), 99),
        "deterministic": "yes" if named.get("deterministic") else "no",
    }
    if is_packed:  # as many sequences and tokens
        count = len(named["cu_seqlens"]) - 1
        longest = [round(2 * len(t) / (count + 1)) for t in (q, k)]
        return found | {"shape": shape_name((count, q.shape[1], *longest))}
    mask = named.get("attn_mask", named.get("attn_bias"))
    return found | {
        "shape": shape_name((*q.shape[:3], k.shape[2])),
        "mask": "none" if mask is None else "bias" if mask.requires_grad else "bool",
        "order": "bshd" if q.stride(1) < q.stride(2) else "bhsd",
    }


def _linear_attention(op: str, named: Mapping[str, Any]) -> dict[str, Any] | None:
    q, v = named.get("q", named.get("r")), named["v"]
    if (q.dim(), v.dim()) != (4, 4) or q.dtype not in _DTYPES or 0 in (*q.shape, *v.shape):
        return None
    if max(q.shape[3], v.shape[3]) > 256 or v.shape[2] % q.shape[2]:
        return None
    found = {
        "shape": shape_name(q.shape),
        "dtype": dtype_name(q.dtype),
        "value_head": 0 if v.shape[3] == q.shape[3] else v.shape[3],
        "group": v.shape[2] // q.shape[2],
        "sequences": _sequences(named),
        "l2norm": "yes" if named.get("use_qk_l2norm_in_kernel") else "no",
        "householders": named.get("num_householder", 2),
    }
    has_state = named.get("initial_state") is not None
    if has_state == op.startswith("chunk_"):
        found["state"] = "yes" if has_state else "no"
    if any(
        torch.is_tensor(g) and g.dtype != torch.float32 for g in map(named.get, ("g", "gk", "w"))
    ):
        found["gate_dtype"] = "same"
    if named.get("A_log") is not None:
        found["fused_gate"] = "softplus" if named.get("lower_bound") is None else "bounded"
    return found


def _sequences(named: Mapping[str, Any]) -> int:
    return 0 if named.get("cu_seqlens") is None else len(named["cu_seqlens"]) - 1


def _without_defaults(found: Mapping[str, Any]) -> Params:
    return {name: str(value) for name, value in found.items() if str(value) != _DEFAULTS.get(name)}


def _options(op: str, x: torch.Tensor, named: Mapping[str, Any]) -> dict[str, Any]:
    if op == "rope":
        return _rope(x, named["cos"]) if "cos" in named else {}
    if op == "cross_entropy":
        logits = x.movedim(1, -1) if x.dim() > 2 else x
        found = {"shape": shape_name(logits.shape), "layout": _layout(logits)}
        return found | _loss_options(named, "weight")
    if op == "linear_cross_entropy":
        return {
            "shape": shape_name((x.shape[:-1].numel(), named["weight"].shape[0])),
            "hidden": x.shape[-1],
            "bias": "no" if named.get("bias") is None else "yes",
            **_loss_options(named, "class_weight"),
        }
    options: dict[str, Any] = {"layout": _layout(x)}
    if op == "solve_tril":
        options["sequences"] = _sequences(named)
        is_f32 = named.get("output_dtype", torch.float32) == torch.float32
        options["output"] = "f32" if is_f32 else "same"
    if op == "channel_mixing_rwkv7" and "key_weight" in named:
        options["hidden"] = named["key_weight"].shape[-1]
    if op in ("gelu", "geglu"):
        options["approximate"] = named.get("approximate", "none")
    if op.endswith("softmax"):
        dim = named.get("dim", -1)
        options["dim"] = -1 if dim == max(x.dim(), 1) - 1 else dim
    if op in ("layer_norm", "rms_norm", "add_rms_norm"):
        options["dims"] = len(named.get("normalized_shape", [0]))
        if named.get("bias") is None:
            options["affine"] = "none" if named.get("weight") is None else "weight"
    return options


def case_of(op: str, named: Mapping[str, Any]) -> Params | None:
    """But for the pass. The first argument is the input. None if no case is like it."""
    if op in PRODUCTS:
        return _product(op, named)
    if op in ATTENTION:
        attention = _attention(op, named)
        return attention and _without_defaults(attention)
    if op.startswith(("chunk_", "fused_recurrent_")):
        recurrence = _linear_attention(op, named)
        return recurrence and _without_defaults(recurrence)
    first = next(iter(named.values()))
    x = first[0] if isinstance(first, list | tuple) and first else first
    if not torch.is_tensor(x) or x.dtype not in _DTYPES or x.is_nested:
        return None
    if torch.is_tensor(target := named.get("target")) and target.is_floating_point():
        return None
    found = {"shape": shape_name(x.shape), "dtype": dtype_name(x.dtype)}
    found |= _adamw(first, named) if op == "adamw" else _options(op, x, named)
    return _without_defaults(found)

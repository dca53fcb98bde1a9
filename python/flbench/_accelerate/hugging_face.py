# SPDX-License-Identifier: Apache-2.0
"""Swaps for the modules of Hugging Face's GPT-2, Llama, Qwen2 and Qwen3.

Their arguments change from release to release. So wherever it can, a swap runs the module's own
forward with one part exchanged, and no class or global of transformers is ever changed.
"""

import inspect
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from types import CellType, FunctionType
from typing import Any

import torch
from torch import nn

from flbench import ops
from flbench._accelerate import patches
from flbench._accelerate.model_outputs import without_logits
from flbench._accelerate.swap import Swap, can_be_fused, is_unobserved, own_forward
from flbench.ops._subclasses import is_plain

_LLAMA_LIKE = re.compile(r"(?:Llama|Qwen2|Qwen3)(RMSNorm|MLP|Attention|DecoderLayer|ForCausalLM)")
_GELU_FORMS = {
    "GELUActivation": "none",
    "GELUTanh": "tanh",
    "NewGELUActivation": "tanh",
    "PytorchGELUTanh": "tanh",
}
_ROTARY = "apply_rotary_pos_emb"
_LOSSES = "transformers.loss.loss_utils"
_HEAD_AND_LOSS = (
    "torch.nn.modules.linear:Linear.forward",
    "torch.nn.functional:linear",
    "torch.nn.functional:cross_entropy",
    f"{_LOSSES}:fixed_cross_entropy",
    f"{_LOSSES}:ForCausalLMLoss",
)


def _name_of(module: nn.Module) -> str:
    """Empty for a class that is not transformers' own."""
    kind = type(module)
    return kind.__name__ if kind.__module__.startswith("transformers.") else ""


def _is_silu(module: nn.Module) -> bool:
    return type(module) is nn.SiLU or _name_of(module) == "SiLUActivation"


def _gelu_form(module: nn.Module) -> str | None:
    """None for a module that is not a GELU, or whose `act` has been made something else."""
    if type(module) is nn.GELU:
        return module.approximate
    form = _GELU_FORMS.get(_name_of(module))
    act = getattr(module, "act", None)
    if form is None or act is None or getattr(act, "__self__", None) is module:
        return form
    if isinstance(act, partial):
        return act.keywords.get("approximate", "none") if act.func is nn.functional.gelu else None
    return "none" if act is nn.functional.gelu else None


def _silu(module: nn.Module, input: torch.Tensor) -> torch.Tensor:
    return ops.silu(input)


def _gelu(module: nn.Module, input: torch.Tensor) -> Any:
    form = _gelu_form(module)
    return own_forward(module, input) if form is None else ops.gelu(input, form)


def _rms_norm(norm: Any, hidden_states: torch.Tensor) -> torch.Tensor:
    """Autocast leaves this module's type alone, so it does without the casts of flbench.ops."""
    dtype = torch.promote_types(hidden_states.dtype, norm.weight.dtype)
    result: torch.Tensor = torch.ops.flbench.rms_norm.default(
        hidden_states.to(dtype), norm.weight.shape, norm.weight.to(dtype), norm.variance_epsilon
    )[0]
    return result


def _mlp(mlp: Any, x: torch.Tensor) -> Any:
    form = _gelu_form(mlp.act_fn)
    if not can_be_fused(mlp.act_fn) or not (form or _is_silu(mlp.act_fn)):
        return own_forward(mlp, x)
    gate, up = mlp.gate_proj(x), mlp.up_proj(x)
    return mlp.down_proj(ops.swiglu(gate, up) if form is None else ops.geglu(gate, up, form))


def _rotate(
    q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, unsqueeze_dim: int = 1
) -> tuple[torch.Tensor, torch.Tensor]:
    cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    return ops.rope(q, cos, sin), ops.rope(k, cos, sin)


class _Globals(dict[str, Any]):
    """A module's globals, as they are at each lookup, but for the rotary embedding."""

    def __init__(self, live: dict[str, Any]) -> None:
        # The interpreter reads such names as __builtins__ without asking __missing__.
        super().__init__({name: value for name, value in live.items() if name.startswith("__")})
        self[_ROTARY] = _rotate
        self.live = live

    def __missing__(self, name: str) -> Any:
        return self.live[name]


@cache
def _with_our_rotary(function: Any) -> Callable[..., Any] | None:
    """A copy of a function, and of its decorators, that finds _rotate under the rotary's name."""
    names, cells = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        changed = _with_our_rotary(inner)
        if changed is None or not any(cell.cell_contents is inner for cell in cells or ()):
            return None
        cells = tuple(CellType(changed) if cell.cell_contents is inner else cell for cell in cells)
    elif _ROTARY in function.__code__.co_names:
        names = _Globals(names)
    else:
        return None
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _attention(attention: nn.Module, *args: Any, **kwargs: Any) -> Any:
    forward = type(attention).forward
    if not torch.compiler.is_compiling():  # which fuses the rotation by itself
        rotary = getattr(sys.modules[forward.__module__], _ROTARY)
        if not isinstance(rotary, nn.Module) or is_unobserved(rotary):
            forward = _with_our_rotary(forward) or forward
    return forward(attention, *args, **kwargs)


def _decoder_layer(layer: Any, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    norm = layer.post_attention_layernorm
    if args or not _name_of(norm).endswith("RMSNorm") or not can_be_fused(norm):
        return own_forward(layer, hidden_states, *args, **kwargs)
    attended = layer.self_attn(
        hidden_states=layer.input_layernorm(hidden_states), **{"attention_mask": None, **kwargs}
    )[0]
    if is_plain(attended) and attended.dtype == hidden_states.dtype == norm.weight.dtype:
        normalized, residual, _ = torch.ops.flbench.add_rms_norm.default(
            attended, hidden_states, norm.weight.shape, norm.weight, norm.variance_epsilon
        )
    else:
        residual = hidden_states + attended
        normalized = norm(residual)
    return residual + layer.mlp(normalized)


def _next_token_loss(
    head: nn.Linear,
    logits: torch.Tensor,
    labels: torch.Tensor,
    num_items_in_batch: torch.Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: torch.Tensor | None = None,
    **_: Any,
) -> torch.Tensor:
    """In place of ForCausalLMLoss. `logits` are the hidden states, which the head has not seen."""
    if shift_labels is None:
        shift_labels = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    loss = ops.linear_cross_entropy(
        logits.flatten(0, -2),
        head.weight,
        shift_labels.flatten().to(logits.device),
        head.bias,
        ignore_index=ignore_index,
        reduction="mean" if num_items_in_batch is None else "sum",
        dtype=torch.float32,
    )
    if isinstance(num_items_in_batch, torch.Tensor):
        num_items_in_batch = num_items_in_batch.to(loss.device)
    return loss if num_items_in_batch is None else loss / num_items_in_batch


def _causal_lm(model: Any, *args: Any, **kwargs: Any) -> Any:
    head = model.lm_head
    returns_tuple = kwargs.get("return_dict") is False or not model.config.return_dict
    if not (
        model.training
        and kwargs.get("labels") is not None
        and not returns_tuple
        and type(head) is nn.Linear
        and "forward" not in vars(head)
        and is_unobserved(head)
        and model.loss_function is sys.modules[_LOSSES].ForCausalLMLoss
    ):
        return own_forward(model, *args, **kwargs)
    # The model's own forward runs on a stand-in whose head is part of its loss.
    stand_in = object.__new__(type(model))
    vars(stand_in).update(
        vars(model),
        _modules={**model._modules, "lm_head": nn.Identity()},
        _loss_function=partial(_next_token_loss, head),
    )
    if stand_in.loss_function is model.loss_function:  # its class has been patched
        return own_forward(model, *args, **kwargs)
    return without_logits(own_forward(stand_in, *args, **kwargs))


def find(module: Any, keep_logits: bool) -> Swap | None:
    name = _name_of(module)
    part = found[1] if (found := _LLAMA_LIKE.fullmatch(name)) else None
    home = type(module).__module__
    if name == "SiLUActivation":
        return Swap("silu", _silu, ("torch.nn.functional:silu",))
    if name in _GELU_FORMS:
        return Swap("gelu", _gelu, ("torch.nn.functional:gelu",))
    if part == "RMSNorm":
        return Swap("rms_norm", _rms_norm)
    if part == "MLP" and (_is_silu(module.act_fn) or _gelu_form(module.act_fn)):
        return Swap("swiglu" if _is_silu(module.act_fn) else "geglu", _mlp)
    if part == "Attention":
        forward = patches.original(f"{home}:{name}.forward")
        if forward is None or _with_our_rotary(forward):
            return Swap("rope", _attention, (f"{home}:{_ROTARY}", f"{home}:rotate_half"))
    # A layer that has this argument is an older one, which returns a tuple.
    if part == "DecoderLayer":
        is_older = "output_attentions" in inspect.signature(type(module).forward).parameters
        return None if is_older else Swap("add_rms_norm", _decoder_layer)
    if (part == "ForCausalLM" or name == "GPT2LMHeadModel") and not keep_logits:
        return Swap("linear_cross_entropy", _causal_lm, _HEAD_AND_LOSS)
    return None

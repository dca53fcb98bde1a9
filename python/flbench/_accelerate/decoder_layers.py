# SPDX-License-Identifier: Apache-2.0
"""A swap for a pre-norm decoder layer, which fuses its first residual sum into the next norm."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from flbench._accelerate import probe, source
from flbench._accelerate.norms import Norm
from flbench._accelerate.swap import Swap, can_be_fused, own_forward, swap_in
from flbench.ops._direct import direct_pair
from flbench.ops._subclasses import is_plain

_CHILDREN = {"input_layernorm", "self_attn", "post_attention_layernorm", "mlp"}


def _attend(layer: Any, hidden_states: Tensor, kwargs: dict[str, Any]) -> Any:
    given = {"attention_mask": None, **kwargs}
    return layer.self_attn(hidden_states=layer.input_layernorm(hidden_states), **given)[0]


def _finish(layer: Any, normalized: Tensor, residual: Tensor) -> Any:
    result = layer.mlp(normalized)
    return residual + (result[0] if isinstance(result, tuple) else result)


def _rms_form(norm: nn.Module) -> Norm | None:
    swap = swap_in(norm)
    if swap is None or not isinstance(swap.forward, Norm) or swap.operator != "rms_norm":
        return None
    is_plain_rms = not swap.forward.adds_one and not swap.forward.follows_autocast
    return swap.forward if is_plain_rms and "weight" in norm._parameters else None


def _decoder_layer(layer: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
    norm = layer.post_attention_layernorm
    form = _rms_form(norm)
    if args or form is None or not can_be_fused(norm):
        return own_forward(layer, hidden_states, *args, **kwargs)
    attended, weight = _attend(layer, hidden_states, kwargs), norm.weight
    if is_plain(attended) and attended.dtype == hidden_states.dtype == weight.dtype:
        call = (attended, hidden_states, weight.shape, weight, getattr(norm, form.eps))
        both = direct_pair("add_rms_norm", *call, None)
        normalized, residual = both or torch.ops.flbench.add_rms_norm.default(*call)[:2]
    else:
        residual = hidden_states + attended
        normalized = norm(residual)
    return _finish(layer, normalized, residual)


def _confirm(layer: nn.Module) -> None:
    """Every argument but the hidden states must go to the attention as it came."""
    parameters = list(inspect.signature(inspect.unwrap(type(layer).forward)).parameters.values())
    given = {each.name: object() for each in parameters[2:]}
    received = []
    with probe.probing() as p:
        functions = {name: p.opaque() for name in _CHILDREN}

        def attention(hidden_states: Tensor, **kwargs: Any) -> tuple[Tensor, None]:
            received.append(kwargs)
            return functions["self_attn"](hidden_states), None

        own, x = probe.stand_in(layer, **{**functions, "self_attn": attention}), p.rows(8)
        try:
            wanted = probe.run_own(frozenset(["add"]), own, x, **given)
        except probe.UnsuitableError:
            if not hasattr(layer.mlp, "router"):  # whose scores it may also give
                raise
            own.mlp = lambda rows: (functions["mlp"](rows), None)
            wanted = probe.run_own(frozenset(["add"]), own, x, **given)
        residual = x + _attend(own, x, given)
        found = _finish(own, own.post_attention_layernorm(residual), residual)
        if any(kwargs != received[-1] for kwargs in received):
            raise probe.UnsuitableError("it gives its attention other arguments")
        if not all(p.agree(result, found, [x]) for result in wanted):
            raise probe.UnsuitableError("it adds its residuals in another way")


def find(module: Any) -> Swap | None:
    """The layer's children have their swaps already."""
    if set(module._modules) != _CHILDREN or _rms_form(module.post_attention_layernorm) is None:
        return None
    _confirm(module)
    helpers = source.helpers_of(type(module).forward, type(module))
    return Swap("add_rms_norm", _decoder_layer, tuple(helpers), source.settings_of(module))

# SPDX-License-Identifier: Apache-2.0
"""A swap for a module that holds every expert's weights, and our function of transformers'
ExpertsInterface."""

import inspect
import sys
from typing import Any

import torch
from torch import Tensor, nn

from flbench import ops
from flbench._accelerate import activations, probe, source
from flbench._accelerate.swap import Swap, can_be_fused, is_unobserved, own_forward
from flbench.ops._autocast import autocast_dtype
from flbench.ops._subclasses import is_plain

HOME = "transformers.integrations.moe"
_ACTIVATIONS = {"silu": "silu", "none": "gelu", "tanh": "gelu_tanh"}
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
# The others are somebody's own kernels, which may compute in another precision.
_REPLACEABLE = (None, "eager", "auto", "batched_mm", "grouped_mm", "flbench")
_STEPS = probe.CASTS | {
    *("zeros_like", "one_hot", "permute", "greater", "gt", "eq", "ge", "sum", "nonzero", "where"),
    *("iter", "unbind", "getitem", "bool", "set_grad_enabled", "index_add", "tolist", "item"),
    *("linear", "matmul", "chunk", "split", "mul", "silu", "gelu"),
}


def _as_linear_weights(experts: Any) -> tuple[Tensor, Tensor]:
    """The shapes tell whether they are stored transposed."""
    gate_up, down = experts.gate_up_proj, experts.down_proj
    is_transposed = gate_up.shape[1] != 2 * down.shape[2] or gate_up.shape[2] != down.shape[1]
    return (gate_up.mT, down.mT) if is_transposed else (gate_up, down)


def _unusual_trait(experts: Any) -> str | None:
    """By what transformers' decorator has set, where the class has that."""
    gate = getattr(type(experts), "_apply_gate", None)
    if getattr(experts, "has_bias", False):
        return "its experts have biases"
    if getattr(experts, "has_post_expert_norm", False):
        return "a norm follows each expert"
    if not getattr(experts, "has_gate", True):
        return "its experts have no gate"
    if gate is not None and (
        gate is not getattr(sys.modules.get(HOME), "_default_apply_gate", None)
        or "_apply_gate" in vars(experts)
    ):
        return "its gate is a function of its own"
    if activations.form_of(getattr(experts, "act_fn", experts)) is None:
        return "its activation is not a SiLU or GELU module"
    return None


def _by_kernels(experts: Any, hidden: Tensor, ids: Tensor, weights: Tensor) -> Tensor | None:
    """None if this call must go to transformers."""
    if _unusual_trait(experts) is not None or hidden.dim() != 2:
        return None
    matrices = _as_linear_weights(experts)
    dtypes = _DTYPES if autocast_dtype(hidden) else (hidden.dtype,)
    if not all(is_plain(each) and each.dtype in dtypes for each in matrices):
        return None
    activation = _ACTIVATIONS[str(activations.form_of(experts.act_fn))]
    return ops.moe(hidden, ids, weights, *matrices, activation).to(hidden.dtype)


def experts_forward(
    experts: nn.Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Any:
    """Experts that `moe` cannot compute take transformers' `grouped_mm`."""
    given = (experts, hidden_states, top_k_index, top_k_weights)
    is_observed = isinstance(
        act := getattr(experts, "act_fn", None), nn.Module
    ) and not is_unobserved(act)
    result = None if is_observed else _by_kernels(*given)
    return sys.modules[HOME].grouped_mm_experts_forward(*given) if result is None else result


def _experts(experts: Any, *args: Any, **kwargs: Any) -> Any:
    chosen = getattr(getattr(experts, "config", None), "_experts_implementation", None)
    is_usual = (
        len(args) == 3 and not kwargs and chosen in _REPLACEABLE and can_be_fused(experts.act_fn)
    )
    result = _by_kernels(experts, *args) if is_usual else None
    return own_forward(experts, *args, **kwargs) if result is None else result


def _confirm(module: Any) -> None:
    """Against the class's own loop, under transformers' decorator."""
    form = str(activations.form_of(module.act_fn))
    is_transposed = _as_linear_weights(module)[0] is not module.gate_up_proj
    with probe.probing() as p:
        matrices = [p.normal(3, 10, 12), p.normal(3, 12, 5)]
        gate_up, down = (each.mT if is_transposed else each for each in matrices)
        own = probe.stand_in(
            module,
            gate_up_proj=gate_up,
            down_proj=down,
            num_experts=3,
            act_fn=activations.function_of(form),
        )
        hidden, weights = p.rows(12).flatten(0, 1), p.normal(6, 2)
        ids = torch.tensor([[0, 1], [1, 2], [2, 0], [2, 1], [0, 2], [1, 0]])
        loop = inspect.unwrap(type(module).forward)
        found = probe.COMPOSED.moe(hidden, ids, weights, *matrices, _ACTIVATIONS[form])
        for is_training in (True, False):
            own.training = is_training
            wanted = probe.run_recorded(_STEPS, loop, own, hidden, ids, weights)
            if not p.agree(wanted, found, [hidden, weights, *matrices]):
                raise probe.UnsuitableError("its experts compute something else")


def find(module: Any) -> Swap | None:
    stacks = {name for name, p in module._parameters.items() if p is not None and p.dim() == 3}
    if "down_proj" not in stacks:
        return None
    if trait := _unusual_trait(module):
        raise probe.UnsuitableError(trait)
    if stacks != {"gate_up_proj", "down_proj"} or module._buffers:
        raise probe.UnsuitableError("it holds other tensors")
    kind, settings = type(module), source.settings_of(module)
    # The probe has three experts, so it would not see what is done with any that have no weights.
    if any("experts" in name and value != len(module.down_proj) for name, value in settings):
        raise probe.UnsuitableError("it counts other experts than it has weights for")
    _confirm(module)
    function = "silu" if activations.form_of(module.act_fn) == "silu" else "gelu"
    bypassed = (*source.helpers_of(kind.forward, kind), f"torch.nn.functional:{function}")
    return Swap("moe", _experts, bypassed, settings)

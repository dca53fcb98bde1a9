# SPDX-License-Identifier: Apache-2.0
"""Swaps for any module that turns out to be an RMS norm, a gated one or a layer norm."""

import inspect
import itertools
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from flbench import ops
from flbench._accelerate import probe, source
from flbench._accelerate.swap import Swap, own_forward

_STEPS = probe.CASTS | {
    *("add", "radd", "sub", "mul", "rmul", "div", "truediv", "pow", "square", "sqrt", "rsqrt"),
    *("mean", "rms_norm", "layer_norm", "silu"),
}
_FUNCTIONS = ("rms_norm", "layer_norm", "silu")
_PROBED_EPS = 0.03


def _uncast(name: str) -> Any:
    """Autocast leaves a norm that is written out alone, so it does without flbench.ops' casts."""
    return lambda *args: getattr(torch.ops.flbench, name).default(*args)[0]


_UNDER_AUTOCAST = SimpleNamespace(
    rms_norm=_uncast("rms_norm"),
    layer_norm=_uncast("layer_norm"),
    gated_rms_norm=lambda *args: torch.ops.flbench.gated_rms_norm.default(*args),
)


@dataclass(frozen=True)
class Norm:
    operator: str
    eps: str
    """The attribute that holds it."""
    adds_one: bool
    """The rows are multiplied by 1 + weight, as Gemma's are."""
    mixed_dtype: str | None = None
    """The result's type if the weight's is not the input's: "input", "promoted" or unknown."""
    follows_autocast: bool = False
    """It calls one of PyTorch's norms, which autocast may widen."""

    def weight_of(self, norm: Any) -> Tensor | None:
        weight: Tensor | None = getattr(norm, "weight", None)
        return weight.float() + 1 if self.adds_one and weight is not None else weight

    def bias_of(self, norm: Any) -> Tensor | None:
        return getattr(norm, "bias", None) if self.operator == "layer_norm" else None

    def compute(self, kernels: Any, norm: Any, x: Tensor, *gate: Tensor) -> Any:
        weight, eps = self.weight_of(norm), getattr(norm, self.eps)
        if weight is not None and weight.dtype not in (x.dtype, torch.float32):
            weight = weight.to(x.dtype)
        if gate:
            return kernels.gated_rms_norm(x, gate[0], weight, eps)
        if self.operator == "rms_norm":
            return kernels.rms_norm(x, x.shape[-1:], weight, eps)
        return kernels.layer_norm(x, x.shape[-1:], weight, self.bias_of(norm), eps)

    def __call__(self, norm: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != (2 if self.operator == "gated_rms_norm" else 1):
            return own_forward(norm, *args, **kwargs)
        x, weight, bias = args[0], getattr(norm, "weight", None), self.bias_of(norm)
        is_mixed = weight is not None and weight.dtype != x.dtype
        is_autocast = torch.is_autocast_enabled(x.device.type)
        if (
            (is_mixed and self.mixed_dtype is None)
            or (is_autocast and self.follows_autocast)
            or (weight is not None and weight.shape != x.shape[-1:])
            or (bias is not None and (self.adds_one or bias.dtype != x.dtype))
            or (len(args) > 1 and (args[1] is None or not _are_alike(*args)))
        ):
            return own_forward(norm, *args)
        if weight is not None and is_mixed and self.mixed_dtype == "promoted":
            dtype = torch.promote_types(x.dtype, weight.dtype)
            args = tuple(tensor.to(dtype) for tensor in args)
        return self.compute(_UNDER_AUTOCAST if is_autocast else ops, norm, *args)


def _are_alike(x: Tensor, gate: Tensor) -> bool:
    return x.shape == gate.shape and x.dtype == gate.dtype


def _with_dtypes(form: Norm, module: nn.Module, inputs: list[Tensor], **tensors: Tensor) -> Norm:
    def dtype(of_input: torch.dtype, of_weight: torch.dtype) -> Any:
        own = probe.stand_in(module, **{name: t.to(of_weight) for name, t in tensors.items()})
        return type(module).forward(own, *(tensor.to(of_input) for tensor in inputs)).dtype

    low, wide = torch.bfloat16, torch.float32
    if dtype(low, low) != low:
        raise probe.UnsuitableError("it changes its input's dtype")
    if set(source.names_in(type(module).forward)) & {"rms_norm", "layer_norm"}:
        return replace(form, follows_autocast=True)
    rules = {(low, wide): "input", (wide, wide): "promoted"}
    return replace(form, mixed_dtype=rules.get((dtype(low, wide), dtype(wide, low))))


def _confirm(module: nn.Module, eps: str, is_gated: bool) -> Norm:
    operators = ["gated_rms_norm"] if is_gated else ["rms_norm", "layer_norm"]
    with probe.probing() as p:
        tensors = {name: p.normal(len(own)) for name, own in module.named_parameters()}
        width = len(tensors["weight"]) if tensors else 24
        own = probe.stand_in(module, **tensors, **{eps: _PROBED_EPS})
        inputs = [p.rows(width) for _ in range(1 + is_gated)]
        # Another rank tells the last dimension from the third.
        shaped = [inputs, [tensor.view(2, 1, 3, width) for tensor in inputs]]
        wanted = [(args, probe.run_own(_STEPS, own, *args)) for args in shaped]
        leaves = [*inputs, *tensors.values()]
        for operator, adds_one in itertools.product(operators, (False, True)):
            form = Norm(operator, eps, adds_one)
            if all(
                p.agree(result, form.compute(probe.COMPOSED, own, *args), leaves)
                for args, results in wanted
                for result in results
            ):
                return _with_dtypes(form, module, inputs, **tensors)
    raise probe.UnsuitableError("it computes another norm")


def find(module: nn.Module) -> Swap | None:
    """A candidate has an epsilon, no children, and at most a weight and a bias for each channel."""
    kind, parameters = type(module), dict(module.named_parameters(recurse=False))
    small = [name for name, v in vars(module).items() if type(v) is float and 0 < v <= 0.01]
    if (
        kind.__module__.startswith("torch.")
        or len(small) != 1
        or module._modules
        or set(parameters) not in (set(), {"weight"}, {"weight", "bias"})
        or any(p.dim() != 1 for p in parameters.values())
        or not (parameters or "norm" in kind.__name__.lower())
    ):
        return None
    if module._buffers:
        raise probe.UnsuitableError("it has buffers")
    is_gated = list(inspect.signature(kind.forward).parameters)[2:3] == ["gate"]
    form = _confirm(module, small[0], is_gated)
    bypassed = (
        *source.helpers_of(kind.forward, kind),
        *(
            f"torch.nn.functional:{name}"
            for name in _FUNCTIONS
            if name in source.names_in(kind.forward)
        ),
    )
    return Swap(form.operator, form, bypassed, source.settings_of(module, but=small[0]))

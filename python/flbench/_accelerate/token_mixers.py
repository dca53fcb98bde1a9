# SPDX-License-Identifier: Apache-2.0
"""Swaps for attention and linear attention modules.

Their arguments and caches change from release to release. So the module's own forward runs, and
finds substitutes under the names of its rotary embedding, attention, delta rule or convolution.
No class or global of the model's file is changed.
"""

import inspect
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from flbench._accelerate import attention, convolution, delta_rule, patches, probe, rotary, source
from flbench._accelerate.swap import Swap, is_unobserved

_ATTENTION = "scaled_dot_product_attention"
_OPERATORS = {
    rotary.NAME: "rope",
    attention.TABLE: _ATTENTION,
    attention.EAGER: _ATTENTION,
    **delta_rule.OPERATORS,
    **dict.fromkeys((convolution.WHOLE, convolution.STEP, convolution.CALLER), "causal_conv1d"),
}


@dataclass(frozen=True)
class WithSubstitutes:
    home: str
    substitutes: source.Substitutes

    def __call__(self, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        forward: Callable[..., Any] = type(module).forward
        if not torch.compiler.is_compiling():  # which fuses the rotation by itself
            # The `kernels` package makes modules of such functions.
            replaced = (getattr(sys.modules[self.home], name) for name, _ in self.substitutes)
            if all(not isinstance(own, nn.Module) or is_unobserved(own) for own in replaced):
                forward = source.with_globals(forward, self.substitutes) or forward
        return forward(module, *args, **kwargs)


@dataclass(frozen=True)
class Caller:
    """In place of a function that stands between a forward and what has substitutes."""

    home: str
    name: str
    substitutes: source.Substitutes

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        own = getattr(sys.modules[self.home], self.name)
        changed = source.with_globals(patches.inside_hub_module(own), self.substitutes)
        return (changed or own)(*args, **kwargs)


def _substitute(home: str, name: str, module: nn.Module) -> tuple[Hashable | None, list[str]]:
    """And the paths of the functions that it stands in for."""
    if name == attention.TABLE:
        return attention.Table(home), []
    if patches.original(f"{home}:{name}") is None:
        if name == attention.EAGER:
            return None, []
        raise probe.UnsuitableError(f"its {name} is patched, or comes from another file")
    function = patches.inside_hub_module(getattr(sys.modules[home], name))
    paths = [f"{home}:{name}", *source.helpers_of(function)]
    if name == rotary.NAME:
        return rotary.confirm(home, function), paths
    if name == attention.EAGER:
        return attention.confirm_eager(home, module, function), paths
    if name == convolution.CALLER:
        called = [
            each
            for each in (convolution.WHOLE, convolution.STEP)
            if each in source.names_in(function)
        ]
        inner = tuple((each, _substitute(home, each, module)[0]) for each in called)
        return Caller(home, name, inner), [*paths, *(f"{home}:{each}" for each in called)]
    if name in (convolution.WHOLE, convolution.STEP):
        return convolution.confirm(home, name, function), paths
    return delta_rule.confirm(home, name, function), paths


def find(module: nn.Module, leave_alone: Callable[[str], None]) -> Swap | None:
    """`leave_alone` is told why each function that has no substitute has none."""
    forward = type(module).forward
    home = getattr(inspect.unwrap(forward), "__globals__", {})
    used = [name for name in _OPERATORS if name in source.names_in(forward) and name in home]
    if not used or home.get("__name__") not in sys.modules:
        return None
    if source.with_globals(forward, ()) is None:
        raise probe.UnsuitableError("a decorator hides its forward")
    substitutes: dict[str, Hashable] = {}
    bypassed: list[str] = []
    for name in used:
        try:
            found, paths = _substitute(home["__name__"], name, module)
        except probe.UnsuitableError as error:
            leave_alone(f"{_OPERATORS[name]}: {error}")
            continue
        if found is not None:
            substitutes[name] = found
            bypassed += paths
    if not substitutes:
        return None
    first, *others = dict.fromkeys(_OPERATORS[name] for name in substitutes)
    swapped = WithSubstitutes(home["__name__"], tuple(substitutes.items()))
    return Swap(first, swapped, tuple(bypassed), also=tuple(others))

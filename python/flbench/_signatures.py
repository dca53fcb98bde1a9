# SPDX-License-Identifier: Apache-2.0
"""Hands an operator's arguments to a function that may rename them, or take only some."""

import inspect
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from flbench._bridge import BadInputError
from flbench._calls import Function, name_of
from flbench._losses import REDUCTIONS

_USUAL = {
    "approximate": "none",
    "reduction": "mean",
    "ignore_index": -100,
    "label_smoothing": 0.0,
    "amsgrad": False,
    "maximize": False,
    "dim": -1,
    "alpha": 1,
    "beta": 1,
    "out_dtype": torch.bfloat16,
    "dropout_p": 0.0,
    "is_causal": False,
    "enable_gqa": False,
    "window_size": [-1, -1],
    "window": None,
    "deterministic": False,
    "use_qk_l2norm_in_kernel": False,
    "lower_bound": None,
}
# The dispatcher hands a dtype over as c10::ScalarType's number.
_DTYPES = {5: torch.float16, 6: torch.float32, 15: torch.bfloat16}
_BY_KEYWORD = ("class_weight", "reduction", "ignore_index", "label_smoothing")
_UNSEEN = ("half_to_float", "variant")


@dataclass(frozen=True)
class Parameter:
    name: str
    is_tensor: bool
    is_positional: bool


@cache
def parameters_of(primitive: str) -> list[Parameter]:
    """As the schema has them, under flbench.ops's names."""
    if not hasattr(torch.ops.flbench, primitive):
        raise BadInputError(f"unknown operator {primitive!r}; `flbench list` shows those there are")
    first = "params" if primitive == "adamw" else "input"
    return [
        Parameter(
            first if argument.name == "self" else argument.name,
            "Tensor" in str(argument.type),
            not argument.kwarg_only and argument.name not in _BY_KEYWORD,
        )
        for argument in getattr(torch.ops.flbench, primitive).default._schema.arguments
    ]


def _is_usual(name: str, value: Any, named: dict[str, Any]) -> bool:
    """Whether a function that is not told of it can still be right."""
    if name == "align":
        return bool(value == ("bottom_right" if "cu_seqlens" in named else "top_left"))
    if name == "normalized_shape":
        return len(value) == 1
    if name in _USUAL:
        return bool(value == _USUAL[name])
    return not isinstance(value, torch.Tensor | list) or (isinstance(value, list) and not value)


class Binding:
    """A parameter that has one of the operator's names gets that argument. The others get the
    remaining tensors in order, or if they are too many for that, all remaining arguments. A
    function with no signature is called as flbench.ops is."""

    def __init__(self, function: Function, op: str) -> None:
        offered = [p for p in parameters_of(op) if p.name not in _UNSEEN]
        self.positional = [p.name for p in offered if p.is_positional]
        self.keywords: dict[str, str] = {}
        self.takes_any_keyword = True
        try:
            target = function.forward if isinstance(function, torch.nn.Module) else function
            own = list(inspect.signature(target).parameters.values())
        except (TypeError, ValueError):
            return
        if not any(p.kind is p.VAR_POSITIONAL for p in own):
            self._match(own, offered, f"{name_of(function)} as {op}")

    def _match(self, own: list[inspect.Parameter], offered: list[Parameter], what: str) -> None:
        self.takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in own)
        own = [p for p in own if p.kind is not p.VAR_KEYWORD]
        source = {p.name: p.name for p in own if p.name in {o.name for o in offered}}
        unnamed = [p for p in own if p.name not in source and p.kind is not p.KEYWORD_ONLY]
        left = [o for o in offered if o.name not in source]
        if sum(p.default is p.empty for p in unnamed) <= sum(o.is_tensor for o in left):
            left = [o for o in left if o.is_tensor]
        source |= {p.name: o.name for p, o in zip(unnamed, left, strict=False)}
        if missing := [p.name for p in own if p.name not in source and p.default is p.empty]:
            raise BadInputError(
                f"cannot call {what}: nothing fits its parameter {missing[0]!r}; give that a "
                f"default, or take from {', '.join(o.name for o in offered)}"
            )
        self.positional = []
        for place, p in enumerate(own):
            if p.name not in source:
                continue
            if p.kind is not p.KEYWORD_ONLY and place == len(self.positional):
                self.positional.append(source[p.name])
            else:
                self.keywords[p.name] = source[p.name]

    def arguments(self, named: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Raises NotImplementedError if the case needs an argument that the function lacks."""
        rest = {name: value for name, value in named.items() if name not in _UNSEEN}
        if "reduction" in rest:
            rest["reduction"] = REDUCTIONS[rest["reduction"]]
        for name in rest.keys() & {"out_dtype", "output_dtype"}:
            rest[name] = _DTYPES.get(rest[name], rest[name])
        args = [rest.pop(name) for name in self.positional]
        kwargs = {own: rest.pop(name) for own, name in self.keywords.items()}
        for name, value in rest.items():
            is_usual = _is_usual(name, value, named)
            if not is_usual and not self.takes_any_keyword:
                raise NotImplementedError(f"it takes no `{name}`")
            if self.takes_any_keyword and (
                not is_usual or (name not in (*_USUAL, "align") and value)
            ):
                kwargs[name] = value
        return args, kwargs

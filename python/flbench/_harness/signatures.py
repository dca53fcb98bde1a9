# SPDX-License-Identifier: Apache-2.0
"""Hands an operator's arguments to a function that may rename them, or take only some."""

import inspect
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from flbench._harness.bridge import BadInputError
from flbench._harness.calls import Function, name_of
from flbench._specs import spec_of
from flbench.ops._cross_entropy import REDUCTIONS

# The dispatcher hands a dtype over as c10::ScalarType's number.
_DTYPES = {5: torch.float16, 6: torch.float32, 15: torch.bfloat16}
_UNSEEN = ("half_to_float", "variant")


@dataclass(frozen=True)
class Parameter:
    name: str
    is_tensor: bool
    is_positional: bool
    is_setting: bool
    """Whether a function that does not take it is right for its default alone."""
    default: Any

    def can_be_left_out(self, value: Any) -> bool:
        """Whether a function that is not told of this value can still be right."""
        if self.name == "normalized_shape":
            return len(value) == 1
        if self.is_setting:
            return bool(value == self.default)
        return not isinstance(value, torch.Tensor | list) or (isinstance(value, list) and not value)


@cache
def parameters_of(op: str) -> list[Parameter]:
    """As the schema has them, under flbench.ops's names."""
    try:
        spec = spec_of(op)
    except ValueError as error:
        raise BadInputError(error) from None
    parameters = []
    for argument in getattr(torch.ops.flbench, op).default._schema.arguments:
        name, kind = argument.name, str(argument.type)
        is_tensor = "Tensor" in kind
        parameters.append(
            Parameter(
                name if name != "self" else "params" if kind.startswith("List") else "input",
                is_tensor,
                not argument.kwarg_only and name not in spec.keyword_arguments,
                argument.has_default_value()
                and not is_tensor
                and name not in spec.implied_arguments,
                argument.default_value,
            )
        )
    return parameters


class Binding:
    """A parameter that has one of the operator's names gets that argument. The others get the
    remaining tensors in order, or if they are too many for that, all remaining arguments. A
    function with no signature is called as flbench.ops is."""

    def __init__(self, function: Function, op: str) -> None:
        offered = [p for p in parameters_of(op) if p.name not in _UNSEEN]
        self.parameters = {p.name: p for p in offered}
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

    def arguments(
        self, named: dict[str, Any], varied: Collection[str] = ()
    ) -> tuple[list[Any], dict[str, Any]]:
        """Raises NotImplementedError if the call needs an argument that the function lacks, as it
        does each scalar that is `varied` from the standard one."""
        rest = {name: value for name, value in named.items() if name not in _UNSEEN}
        if "reduction" in rest:
            rest["reduction"] = REDUCTIONS[rest["reduction"]]
        for name in rest.keys() & {"out_dtype", "output_dtype"}:
            rest[name] = _DTYPES.get(rest[name], rest[name])
        args = [rest.pop(name) for name in self.positional]
        kwargs = {own: rest.pop(name) for own, name in self.keywords.items()}
        for name, value in rest.items():
            parameter = self.parameters[name]
            is_usual = name not in varied and parameter.can_be_left_out(named[name])
            if not is_usual and not self.takes_any_keyword:
                raise NotImplementedError(f"it takes no `{name}`")
            if self.takes_any_keyword and (not is_usual or (not parameter.is_setting and value)):
                kwargs[name] = value
        return args, kwargs

# SPDX-License-Identifier: Apache-2.0
"""Python functions as variants of an operator that has a spec."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from flbench._harness.bridge import Description, Remote
from flbench._harness.builtin_calls import builtin_call
from flbench._harness.calls import Function, TimedCall, name_of
from flbench._harness.signatures import Binding, parameters_of


@dataclass(frozen=True)
class Variant:
    function: Function
    kernel: str = ""
    """What reports show as the kernel that ran, if not the function's name."""
    reuses_inputs: bool = False
    """Its backward works in the memory of what it was given, so it is given copies."""
    no_backward: str = ""
    """Why its backward's time could not be compared with others'."""


class _OperatorCall(TimedCall):
    def __init__(self, variant: Variant, description: Description) -> None:
        super().__init__(variant.function, description["timed"], "repeats" in description)
        op = description["op"]
        self.binding = Binding(variant.function, op)
        self.names = [p.name for p in parameters_of(op)][:-1]
        self.copies = variant.reuses_inputs and self.timed == "backward"
        self.standard_scalars: dict[str, float | None] = {}
        self.trained: list[int] = description.get("trained", [])
        if self.timed in ("backward", "training_forward") and variant.no_backward:
            raise NotImplementedError(variant.no_backward)
        if self.copies and self.repeats:
            raise NotImplementedError("its backward overwrites its inputs, so cannot be repeated")

    def bind(self, values: list[Any]) -> None:
        self.forget()
        values = tree_map_only(torch.Tensor, torch.clone if self.copies else torch.detach, values)
        self.leaves = [
            value.requires_grad_() if value is not None and value.is_floating_point() else None
            for value in (values[i] for i in self.trained)
        ]
        self.seeds = [seed for seed in values[len(self.names) :] if torch.is_tensor(seed)]
        named = dict(zip(self.names, values, strict=False))
        scalars = {n: v for n, v in named.items() if v is None or isinstance(v, float)}
        self.standard_scalars = standard = self.standard_scalars or scalars
        self.take(named, [name for name in scalars if scalars[name] != standard[name]])
        self.start()

    def take(self, named: dict[str, Any], varied: list[str]) -> None:
        self.args, self.kwargs = self.binding.arguments(named, varied)


class _BuiltinCall(_OperatorCall):
    """A variant of the kernel table, called as the functions beside it are."""

    def __init__(self, description: Description) -> None:
        self.op, self.variant = description["op"], description["name"]
        super().__init__(Variant(getattr(torch.ops.flbench, self.op)), description)

    def take(self, named: dict[str, Any], varied: list[str]) -> None:
        self.function, self.args, self.kwargs = builtin_call(self.op, self.variant, named)


class OperatorVariants:
    """Opens them for the harness."""

    def __init__(self, op: str, variants: dict[str, Variant]) -> None:
        self.op, self.variants = op, variants
        for variant in variants.values():
            Binding(variant.function, op)  # what cannot be called is refused at once

    def __call__(self, description: Description) -> Remote:
        variant = self.variants.get(description["name"])
        return _OperatorCall(variant, description) if variant else _BuiltinCall(description)

    def definition(self, opener: str) -> Description:
        variants = [
            {"name": name, "kernel": variant.kernel or name_of(variant.function)}
            for name, variant in self.variants.items()
        ]
        return {"name": self.op, "op": self.op, "opener": opener, "variants": variants}

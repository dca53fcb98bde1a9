# SPDX-License-Identifier: Apache-2.0
"""Python functions as variants of an operator that has a spec."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from flbench._bridge import Description, Remote
from flbench._calls import Function, TimedCall, name_of
from flbench._signatures import Binding, parameters_of

# For a backward that includes its forward, the arguments that its gradients are for.
_TRAINED = {"linear_cross_entropy": ("input", "weight", "bias")}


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
        self.trained: list[int] = description.get("trained", [])
        if self.timed == "both":
            self.trained = [self.names.index(name) for name in _TRAINED[op]]
        if self.timed == "backward" and variant.no_backward:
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
        self.args, self.kwargs = self.binding.arguments(dict(zip(self.names, values, strict=False)))
        self.start()


class OperatorVariants:
    """Opens them for the harness."""

    def __init__(self, op: str, variants: dict[str, Variant]) -> None:
        self.op, self.variants = op, variants
        for variant in variants.values():
            Binding(variant.function, op)  # what cannot be called is refused at once

    def __call__(self, description: Description) -> Remote:
        return _OperatorCall(self.variants[description["name"]], description)

    def definition(self, opener: str) -> Description:
        variants = [
            {"name": name, "kernel": variant.kernel or name_of(variant.function), "opener": opener}
            for name, variant in self.variants.items()
        ]
        return {"name": self.op, "op": self.op, "variants": variants}

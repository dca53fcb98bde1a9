# SPDX-License-Identifier: Apache-2.0
"""A call's arguments, taken apart into tensors and other values, and put together again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from flbench._harness.bridge import BadInputError
from flbench._harness.calls import require_plain
from flbench.ops._subclasses import is_causal_bias

Place = int | str
"""A position or a keyword."""


def as_real(tensor: Tensor) -> Tensor:
    """The harness knows a complex tensor as pairs of reals."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


@dataclass(frozen=True)
class Draw:
    """The inputs of one call."""

    tensors: Sequence[Tensor]
    """The distinct ones among the arguments, as reals; then any incoming gradients."""
    others: Sequence[Any]
    """Every leaf of the arguments, with None for a tensor."""
    state: Sequence[Tensor] = field(default_factory=list)
    """For each slot of the reference's modules."""
    seed: int = 0
    """For the random numbers that the call itself draws."""

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Draw":
        return replace(self, tensors=tensors)


def _is_operand(leaf: Any) -> bool:
    return torch.is_tensor(leaf) and not is_causal_bias(leaf)


class Signature:
    """The structure of the arguments."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        leaves, self.spec = tree_flatten((tuple(args), dict(kwargs)))
        self.by_place: dict[Place, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        self.leaf_places = [
            place for place, argument in self.by_place.items() for _ in tree_leaves(argument)
        ]
        self.sources: dict[int, int] = {}
        """For a leaf that is a tensor, which one."""
        self.models: list[Tensor] = []
        self.places: list[Place] = []
        known: dict[int, int] = {}
        for index, (place, leaf) in enumerate(zip(self.leaf_places, leaves, strict=True)):
            if not _is_operand(leaf):
                continue
            require_plain(f"argument {place!r}", leaf)
            self.sources[index] = known.setdefault(id(leaf), len(known))
            if len(known) > len(self.models):
                self.models.append(leaf)
                self.places.append(place)
        if not self.models:
            raise BadInputError("the arguments need a tensor; give one")

    @property
    def usual_dtype(self) -> torch.dtype:
        inexact = (t for t in self.models if t.is_floating_point() or t.is_complex())
        return next(inexact, self.models[0]).dtype

    def split(self, args: Sequence[Any], kwargs: Mapping[str, Any], device: torch.device) -> Draw:
        leaves, spec = tree_flatten((tuple(args), dict(kwargs)))
        found = {
            source: leaves[index] for index, source in self.sources.items() if spec == self.spec
        }
        if spec != self.spec or any(
            not torch.is_tensor(tensor)
            or (tensor.shape, tensor.dtype) != (model.shape, model.dtype)
            for tensor, model in zip(found.values(), self.models, strict=True)
        ):
            raise BadInputError(
                "`inputs` gave other shapes or types for another seed; keep them the same, and "
                "make a case of each shape"
            )
        return Draw(
            [as_real(tensor.detach().to(device)) for tensor in found.values()],
            [None if index in self.sources else leaf for index, leaf in enumerate(leaves)],
        )

    def operands(self, draw: Draw) -> list[Tensor]:
        """New handles on the same memory, each as the caller's was: complex, or a leaf."""
        return [
            (torch.view_as_complex(tensor) if model.is_complex() else tensor)
            .detach()
            .requires_grad_(model.requires_grad)
            for model, tensor in zip(self.models, draw.tensors, strict=False)
        ]

    def join(self, draw: Draw, operands: Sequence[Tensor]) -> tuple[Sequence[Any], dict[str, Any]]:
        leaves = [
            operands[self.sources[index]] if index in self.sources else other
            for index, other in enumerate(draw.others)
        ]
        args, kwargs = tree_unflatten(leaves, self.spec)
        return args, kwargs

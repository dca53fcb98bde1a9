# SPDX-License-Identifier: Apache-2.0
"""Runs a user's reference: as written, exactly, or with rounding noise.

Its outputs are the gradients in a backward pass, then its results, then what it has mutated.
"""

import random
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from flbench._harness.calls import Function, gradients, tensors_in
from flbench._verify.arguments import Draw, Signature, as_real
from flbench._verify.module_state import ModuleState, Slot, same_values
from flbench._verify.rounding import Rounding
from flbench._verify.shadow import Shadow
from flbench._verify.shadow_storage import is_inexact, wide_dtype


def generators_of(device: torch.device) -> list[torch.Generator]:
    if device.type != "cuda":
        return [torch.default_generator]
    torch.cuda.init()  # until then, Python's list of the GPUs' generators is empty
    return [torch.default_generator, torch.cuda.default_generators[device.index]]


def seed_generators(device: torch.device, seed: int) -> None:
    for generator in generators_of(device):
        generator.manual_seed(seed)


def seed_everything(device: torch.device, seed: int) -> None:
    """For a problem's own code, which may draw from Python or NumPy too."""
    seed_generators(device, seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % (1 << 32))


def incoming_gradients(draw: Draw, count: int, results: Sequence[Tensor]) -> list[Tensor | None]:
    """One for each result. They follow the `count` arguments among the draw's tensors."""
    return [
        torch.view_as_complex(tensor) if result.is_complex() else tensor.detach()
        for tensor, result in zip(draw.tensors[count:], results, strict=False)
    ]


@dataclass
class Call:
    """What one run of the reference leaves."""

    result: Any
    results: list[Tensor]
    operands: list[Tensor]
    gradients: Sequence[Tensor | None] = ()


class Reference:
    def __init__(
        self, function: Function, signature: Signature, state: ModuleState, mutated: Sequence[int]
    ) -> None:
        self.function, self.signature, self.state, self.mutated = (
            function,
            signature,
            state,
            mutated,
        )
        self.trained_slots = [slot for slot in state.slots if slot.tensor.requires_grad]
        self.is_backward = False
        # The rest is found by survey().
        self.written: Collection[int] = range(len(signature.models))
        self.mutated_slots: list[Slot] = []
        self.returns_only_mutated = False
        self.is_random = False
        self.is_opaque = False
        """It computes outside PyTorch's operations, as with NumPy."""
        self.has_ranked = False

    def survey(self, draw: Draw) -> Call:
        """Runs the forward once, and notes what it does."""
        generators = generators_of(draw.tensors[0].device)
        seed_generators(draw.tensors[0].device, draw.seed)
        before = [generator.get_state() for generator in generators]
        call = self.call(draw)
        self.is_random = not all(map(torch.equal, before, (g.get_state() for g in generators)))
        self.written = {
            index
            for index, operand in enumerate(call.operands)
            if index in self.mutated or operand._version > 0
        }
        self.mutated_slots = self.changed_slots(draw)
        self.returns_only_mutated = is_all_among(
            call.results, [call.operands[i] for i in self.mutated]
        )
        return call

    def changed_slots(self, draw: Draw) -> list[Slot]:
        """By the last run."""
        pairs = zip(self.state.slots, draw.state, strict=True)
        return [s for s, values in pairs if s.is_saved and not same_values(s.current(), values)]

    def _prepared(self, draw: Draw) -> list[Tensor]:
        for slot, values in zip(self.state.slots, draw.state, strict=True):
            slot.load(values)
        copies = [t.clone() if i in self.written else t for i, t in enumerate(draw.tensors)]
        seed_generators(draw.tensors[0].device, draw.seed)
        return self.signature.operands(draw.with_tensors(copies))

    def call(self, draw: Draw, operands: list[Tensor] | None = None) -> Call:
        operands = operands or self._prepared(draw)
        args, kwargs = self.signature.join(draw, operands)
        with torch.set_grad_enabled(self.is_backward):
            result = self.function(*args, **kwargs)
        call = Call(result, tensors_in(result), operands)
        if self.is_backward:
            leaves = [t for t in operands if t.requires_grad] + [
                s.tensor for s in self.trained_slots
            ]
            seeds = incoming_gradients(draw, len(operands), call.results)
            call.gradients = gradients(call.results, seeds, leaves)
        return call

    def outputs_of(self, call: Call) -> list[Tensor]:
        """Those of the modules are valid until the next run."""
        return [
            *(gradient for gradient in call.gradients if gradient is not None),
            *call.results,
            *(call.operands[index] for index in self.mutated),
            *(slot.current() for slot in self.mutated_slots),
        ]

    def real_outputs(self, call: Call) -> list[Tensor]:
        """The same, as the harness knows them."""
        return [as_real(output.detach()) for output in self.outputs_of(call)]

    def native(self, draw: Draw) -> list[Tensor]:
        outputs = self.real_outputs(self.call(draw))
        first_of_state = len(outputs) - len(self.mutated_slots)
        return outputs[:first_of_state] + [output.clone() for output in outputs[first_of_state:]]

    def wide(self, draw: Draw, rounding: Rounding | None = None) -> list[Tensor]:
        """In float64, or for a discrete output in its own type."""
        if self.is_opaque:
            return self._from_outside(draw, rounding)
        # A shadow covers a whole storage, of which a slice may be a small part.
        draw = draw.with_tensors([_compact(tensor) for tensor in draw.tensors])
        operands = self._prepared(draw)
        inputs = [*operands, *draw.tensors, *(slot.tensor for slot in self.state.slots)]
        shadow = Shadow(inputs, rounding)
        with shadow.running():
            outputs = self.outputs_of(self.call(draw, operands))
        self.has_ranked |= shadow.has_ranked
        shadows = shadow.shadows
        found = [as_real(shadows.wide(y.detach())) if is_inexact(y) else y.clone() for y in outputs]
        unseen = [
            i for i, y in enumerate(outputs) if is_inexact(y) and not shadows.entry(y).is_derived
        ]
        if rounding is None and unseen and not self.is_random:
            self.is_opaque = self._gains_from_float64(draw, found, unseen)
        return self._from_outside(draw, rounding) if self.is_opaque else found

    def _gains_from_float64(self, draw: Draw, outputs: Sequence[Tensor], unseen: list[int]) -> bool:
        """An output that no operation was seen to derive may also be a constant."""
        try:
            found = self._from_outside(draw, None)
        except Exception:
            return False
        is_alike = [y.shape for y in found] == [y.shape for y in outputs]
        return is_alike and not all(same_values(found[i], outputs[i]) for i in unseen)

    def _from_outside(self, draw: Draw, rounding: Rounding | None) -> list[Tensor]:
        """As one operation, which is called on float64 copies."""
        terms = max(max(tensor.shape, default=1) for tensor in draw.tensors)
        dtype = self.signature.usual_dtype

        def widened(tensor: Tensor) -> Tensor:
            wide = tensor.to(wide_dtype(tensor.dtype), copy=True)
            if rounding is None or not is_inexact(tensor):
                return wide
            precision = dtype if dtype.is_floating_point else torch.float32
            return wide * rounding.factors(wide, rounding.epsilon(precision, terms), precision)

        wide_draw = replace(draw, tensors=[widened(tensor) for tensor in draw.tensors])
        return [widened(output) for output in self.native(wide_draw)]


def is_all_among(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    return all(any(tensor.is_set_to(other) for other in others) for tensor in tensors)


def _compact(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.untyped_storage().nbytes() > 2 * tensor.nbytes else tensor

# SPDX-License-Identifier: Apache-2.0
"""The inputs of each trial, made from those that the caller gave."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Generator, Tensor

from flbench._verify import values
from flbench._verify.arguments import Draw, Place, Signature
from flbench._verify.module_state import Slot
from flbench._verify.rounding import unrelated
from flbench._verify.structure import Structure, sample_of, structure_of

FRESH = "a fresh seed"
SCALARS = "other scalars"
CONSTANTS = "other values in place of constant weights, biases or buffers"
STATE = "other values for all of the module's state"
NEGATIVE = "negative values"
POSITIVE = "positive values"
EITHER_SIGN = "values of either sign"
LARGER = "larger values"
MUCH_LARGER = "much larger values"
FAR_BELOW_ZERO = "much larger negative values"
MUCH_SMALLER = "much smaller values"
OUTLIERS = "outliers"
OF_VALUES = (
    NEGATIVE,
    POSITIVE,
    EITHER_SIGN,
    LARGER,
    MUCH_LARGER,
    FAR_BELOW_ZERO,
    MUCH_SMALLER,
    OUTLIERS,
)

_F16_PEAK = 250
"""Its square is still finite."""
_F16_HEADROOM = 4
"""A sound kernel may scale a product later than the reference does."""
_MOST_STEPS_TRIED = 16
_OF_DATA = (Structure.NONE, Structure.TRIANGULAR, Structure.SYMMETRIC, Structure.SORTED)


@dataclass(frozen=True)
class _Step:
    """One change to one input."""

    apply: Callable[[Draw], Draw]
    grows_f16: int | None = None
    """Which tensor, if it brings one near to overflow."""


def _replaced(items: Sequence[Any], index: int, item: Any) -> list[Any]:
    return [*items[:index], item, *items[index + 1 :]]


def _other_scalar(value: float) -> float:
    """Of the same sign, and within 0 and 1 if it was. An epsilon grows until it shows."""
    return 0.05 + value if 0 < value <= 1e-4 else 0.75 * value


class Distributions:
    def __init__(
        self,
        signature: Signature,
        standard: Draw,
        slots: Sequence[Slot],
        fixed_places: Collection[object],
        fixed_slots: Collection[Slot],
    ) -> None:
        self.standard = standard
        sizes = {size for tensor in standard.tensors for size in tensor.shape}
        places: list[Place | None] = [*signature.places]
        places += [None] * (len(standard.tensors) - len(places))
        self.arguments = len(signature.places)
        self.structures = [
            Structure.FIXED if place in fixed_places else structure_of(tensor, sizes)
            for place, tensor in zip(places, standard.tensors, strict=True)
        ]
        self.slot_structures = {
            index: structure_of(slot.original, ())
            for index, slot in enumerate(slots)
            if slot.is_saved and slot not in fixed_slots and slot.original.is_floating_point()
        }
        self.scalars = [
            index
            for index, other in enumerate(standard.others)
            if type(other) is float and other != 0 and math.isfinite(other)
            and signature.leaf_places[index] not in fixed_places
        ]  # fmt: skip
        # Lengths and indices may go with such a tensor, and then have to move as it does.
        self.has_ordered_integers = any(
            structure in (Structure.SORTED, Structure.COUNTS, Structure.PADDED_ROWS)
            and not tensor.is_floating_point()
            for structure, tensor in zip(self.structures, standard.tensors, strict=True)
        )
        self.accepted: dict[tuple[int, str], list[_Step]] = {}

    def phases(self) -> list[int]:
        """Role::phase for each tensor. Integers roll together, as a row and a column index must."""
        phases = []
        for index, tensor in enumerate(self.standard.tensors):
            is_free = self.structures[index] in (Structure.NONE, Structure.MASK)
            if tensor.is_floating_point():
                phases.append((1 + index) * is_free)
            else:
                phases.append(int(is_free and not self.has_ordered_integers))
        return phases

    def names(self) -> list[str]:
        return [name for name in (SCALARS, CONSTANTS, STATE, *OF_VALUES) if self._steps(name, 0)]

    def draw(
        self, seed: int, name: str, is_sound: Callable[[Draw], bool], base: Draw
    ) -> Draw | None:
        """As many of the changes as the reference can take; None if that is none."""
        if (seed, name) not in self.accepted:
            steps = self._steps(name, seed)
            if (draw := self._tried(base, steps, is_sound)) is not None:
                self.accepted[seed, name] = steps
                return draw
            kept: list[_Step] = []
            for step in steps[:_MOST_STEPS_TRIED] if len(steps) > 1 else ():
                if self._tried(base, [*kept, step], is_sound) is not None:
                    kept.append(step)
            self.accepted[seed, name] = kept
        steps = self.accepted[seed, name]
        return self._applied(base, steps) if steps else None

    @staticmethod
    def _applied(draw: Draw, steps: Sequence[_Step]) -> Draw:
        for step in steps:
            draw = step.apply(draw)
        return draw

    def _tried(
        self, base: Draw, steps: list[_Step], is_sound: Callable[[Draw], bool]
    ) -> Draw | None:
        draw = self._applied(base, steps)
        if not steps or not is_sound(draw):
            return None
        grown = {step.grows_f16 for step in steps} - {None}
        further = [t * _F16_HEADROOM if i in grown else t for i, t in enumerate(draw.tensors)]
        return draw if not grown or is_sound(draw.with_tensors(further)) else None

    def _generator(self, seed: int, index: int) -> Generator:
        return Generator(self.standard.tensors[0].device).manual_seed(unrelated(seed, index))

    def _on_tensor(
        self, index: int, seed: int, change: values.Change, grows: bool = False
    ) -> _Step:
        def apply(draw: Draw) -> Draw:
            generator = self._generator(seed, index)
            tensor = values.changed_floats(
                draw.tensors[index], self.structures[index], change, generator
            )
            return draw.with_tensors(_replaced(draw.tensors, index, tensor))

        is_f16 = self.standard.tensors[index].dtype == torch.float16
        return _Step(apply, index if grows and is_f16 else None)

    def _on_slot(self, index: int, seed: int, change: values.Change) -> _Step:
        def apply(draw: Draw) -> Draw:
            generator = self._generator(seed + 1, index)
            tensor = values.changed_floats(
                draw.state[index], self.slot_structures[index], change, generator
            )
            return replace(draw, state=_replaced(draw.state, index, tensor))

        return _Step(apply)

    def _on_integers(self, seed: int) -> _Step:
        def apply(draw: Draw) -> Draw:
            return draw.with_tensors(
                [
                    tensor
                    if tensor.is_floating_point()
                    or structure in (Structure.FIXED, Structure.CONSTANT)
                    else values.redrawn_integers(
                        tensor, structure, unrelated(seed), self.has_ordered_integers
                    )
                    for tensor, structure in zip(draw.tensors, self.structures, strict=True)
                ]
            )

        return _Step(apply)

    def _on_scalar(self, index: int) -> _Step:
        other = _other_scalar(self.standard.others[index])
        return _Step(lambda draw: replace(draw, others=_replaced(draw.others, index, other)))

    def _floats(self, *structures: Structure, with_gradients: bool = False) -> list[int]:
        tensors = self.standard.tensors[: None if with_gradients else self.arguments]
        return [
            index
            for index, tensor in enumerate(tensors)
            if tensor.is_floating_point() and self.structures[index] in structures
        ]

    def _constants(self, seed: int) -> list[_Step]:
        """Beside other data, a matrix of ones is a mask. A whole number on its own is a count."""
        steps = []
        for index in self._floats(Structure.CONSTANT):
            tensor = self.standard.tensors[index]
            value = float(tensor[(0,) * tensor.dim()])
            if tensor.numel() == 1 and value.is_integer():
                steps.append(self._on_tensor(index, seed, lambda x, _: x + 1))
            elif value != 1 or tensor.dim() < 2 or not self._floats(*_OF_DATA):
                steps.append(self._on_tensor(index, seed, values.not_constant))
        return steps + [
            self._on_slot(index, seed, values.not_constant)
            for index, structure in self.slot_structures.items()
            if structure is Structure.CONSTANT
        ]

    def _steps(self, name: str, seed: int) -> list[_Step]:
        if name == FRESH:
            normalized = (Structure.PROBABILITIES, Structure.UNIT_VECTORS)
            floats = self._floats(*_OF_DATA, *normalized, with_gradients=True)
            steps = [self._on_tensor(index, seed, values.jittered) for index in floats]
            steps += [
                self._on_tensor(i, seed, self._scaled_alike(seed))
                for i in self._floats(Structure.CONSTANT)
                if not floats
            ]
            has_integers = not all(tensor.is_floating_point() for tensor in self.standard.tensors)
            return steps + [self._on_integers(seed)] * has_integers
        if name == SCALARS:
            return [self._on_scalar(index) for index in self.scalars]
        if name == CONSTANTS:
            return self._constants(seed)
        if name == STATE:
            return [
                self._on_slot(index, seed, values.jittered)
                for index, structure in self.slot_structures.items()
                if structure in _OF_DATA
            ]
        return self._value_steps(name, seed)

    @staticmethod
    def _scaled_alike(seed: int) -> values.Change:
        return lambda x, _: x * (0.55 + seed % 100 * 0.004)

    def _value_steps(self, name: str, seed: int) -> list[_Step]:
        steps: list[_Step] = []
        signs = []
        for index in self._floats(*_OF_DATA):
            tensor = self.standard.tensors[index]
            sample = sample_of(tensor).float()
            is_negative, is_positive = not (sample > 0).any(), not (sample < 0).any()
            if is_negative or is_positive:
                signs.append(self._on_tensor(index, seed, values.of_either_sign))
            # Only the first goes far below zero, so that its products with the others do too.
            turns_positive = name == POSITIVE or (name == FAR_BELOW_ZERO and steps)
            if name == NEGATIVE and not is_negative:
                steps.append(self._on_tensor(index, seed, lambda x, _: -x.abs()))
            elif turns_positive:
                steps += [self._on_tensor(index, seed, lambda x, _: x.abs())] * (not is_positive)
            elif name not in (NEGATIVE, POSITIVE, EITHER_SIGN):
                change = _rescaling(name, tensor)
                steps.append(self._on_tensor(index, seed + 1, change, name != MUCH_SMALLER))
        if name in (NEGATIVE, POSITIVE, FAR_BELOW_ZERO):
            return steps
        return steps + signs


def _rescaling(name: str, tensor: Tensor) -> values.Change:
    peak, is_f16 = values.peak_of(tensor), tensor.dtype == torch.float16
    most = _F16_PEAK / peak if is_f16 else max(256, 1024 / peak)
    if name == OUTLIERS:  # past the range of f16, unless that is the type
        return values.with_outliers(max(1, math.log2(most)) if is_f16 else 18)
    if name == FAR_BELOW_ZERO:
        return lambda x, _: (x.abs() + peak) * (-most / 2)
    smallest = (2**-7 if is_f16 else 2**-10) / max(1, peak / 4)
    factor = {LARGER: min(most, max(4, 32 / peak)), MUCH_LARGER: most, MUCH_SMALLER: smallest}[name]
    return lambda x, _: x * factor

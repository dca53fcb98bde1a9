# SPDX-License-Identifier: Apache-2.0
"""Cuts a large problem into slices whose references are small, if its rows are independent.

Whether they are is found by experiment: a few rows together have to give, in fp64, what they give
apart.
"""

import enum
import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from flbench._verify.arguments import Draw
from flbench._verify.reference import Reference
from flbench._verify.rounding import Rounding

_LEAST_ROWS = 2
"""One row might be squeezed away."""
_PROBE = (range(5), range(2), range(2, 5))
_SPOT_ELEMENTS = 4096
_MOST_CANDIDATES = 4


class Part(enum.Enum):
    """What a slice gives of an output."""

    ROWS = enum.auto()
    SUMMAND = enum.auto()
    MEAN = enum.auto()


def _slice_elements(device: torch.device) -> int:
    return 1 << (20 if device.type == "cpu" else 23)


def _cut(draw: Draw, dim: int, tensors: Sequence[int], rows: range) -> Draw:
    return draw.with_tensors(
        [
            tensor.narrow(dim, rows.start, len(rows)) if index in tensors else tensor
            for index, tensor in enumerate(draw.tensors)
        ]
    )


@dataclass(frozen=True)
class Slicing:
    dim: int
    tensors: Sequence[int]
    """Those that are cut."""
    parts: Sequence[Part]
    rows: int
    row_elements: int
    step: int

    def slices(self) -> list[range]:
        starts = range(0, self.rows - _LEAST_ROWS + 1, self.step)
        return [range(a, b) for a, b in itertools.pairwise((*starts, self.rows))]

    def spot(self) -> range:
        count = min(self.rows, max(_LEAST_ROWS, _SPOT_ELEMENTS // self.row_elements))
        first = random.SystemRandom().randrange(self.rows - count + 1)
        return range(first, first + count)

    def cut(self, draw: Draw, rows: range) -> Draw:
        return _cut(draw, self.dim, self.tensors, rows)

    def only(self, outputs: Sequence[Tensor], *, summed: bool) -> list[Tensor | None]:
        pairs = zip(outputs, self.parts, strict=True)
        return [output if (part is not Part.ROWS) == summed else None for output, part in pairs]

    def sums(
        self, reference: Reference, draw: Draw, rounding: Rounding | None
    ) -> list[Tensor | None]:
        """The outputs that every slice contributes to. A kernel may add all rows in one order."""

        def noisy(values: Tensor) -> Tensor:
            if rounding is None:
                return values
            terms = self.rows * max(1, self.row_elements // max(values.numel(), 1))
            return values * rounding.factors(
                values, rounding.epsilon_of_total(torch.float32, terms), torch.float32
            )

        totals: dict[int, Tensor] = {}
        for rows in self.slices():
            for index, output in enumerate(reference.wide(self.cut(draw, rows), rounding)):
                if self.parts[index] is not Part.ROWS:
                    weight = len(rows) / self.rows if self.parts[index] is Part.MEAN else 1
                    totals[index] = totals.get(index, 0) + noisy(output.double()) * weight
        return [noisy(totals[i]) if i in totals else None for i in range(len(self.parts))]


def _part_of(
    dim: int, rows: int, shape: torch.Size, whole: Tensor, a: Tensor, b: Tensor
) -> Part | None:
    def is_whole(found: Tensor) -> bool:
        scale = float(whole.double().abs().nan_to_num(0, 0).max()) if whole.numel() else 0
        return found.shape == whole.shape and torch.allclose(
            found.double(), whole.double(), 1e-11, 1e-13 * scale, equal_nan=True
        )

    if whole.shape == a.shape == b.shape == shape:
        if not whole.is_floating_point() or not whole.any():
            return None
        if is_whole(a + b):
            return Part.SUMMAND
        mean = (len(_PROBE[1]) * a + len(_PROBE[2]) * b) / len(_PROBE[0])
        return Part.MEAN if is_whole(mean) and not torch.equal(a, b) else None
    has_rows = (
        whole.shape == (*shape[:dim], len(_PROBE[0]), *shape[dim + 1 :]) and shape[dim] == rows
    )
    return Part.ROWS if has_rows and is_whole(torch.cat((a, b), dim)) else None


def _candidates(draw: Draw, arguments: int, dim: int) -> Iterator[tuple[int, list[int]]]:
    """Rows, and the tensors to cut: most first, since a weight may have that size by chance."""
    having = [i for i, tensor in enumerate(draw.tensors) if tensor.dim() > dim]
    if not having:
        return
    rows = max((draw.tensors[i] for i in having), key=Tensor.numel).shape[dim]
    having = [index for index in having if draw.tensors[index].shape[dim] == rows]
    gradients = [index for index in having if index >= arguments]
    own = [index for index in having if index < arguments]
    if rows < len(_PROBE[0]):
        return
    for count in range(len(own), 0, -1) if len(own) <= _MOST_CANDIDATES else (len(own), 1):
        for chosen in itertools.combinations(own, count):
            yield rows, [*chosen, *gradients]


def _slicing_along(
    dim: int, reference: Reference, draw: Draw, shapes: Sequence[torch.Size]
) -> Slicing | None:
    for rows, tensors in _candidates(draw, len(reference.signature.models), dim):
        try:
            probes = [reference.wide(_cut(draw, dim, tensors, some)) for some in _PROBE]
            found = [_part_of(dim, rows, *outputs) for outputs in zip(shapes, *probes, strict=True)]
        except (RuntimeError, ValueError, IndexError, AssertionError):
            continue  # the sizes do not go together
        parts = [part for part in found if part is not None]
        if len(parts) < len(found):
            continue
        sizes = [draw.tensors[index].numel() for index in tensors]
        sizes += [
            shape.numel() for shape, part in zip(shapes, parts, strict=True) if part is Part.ROWS
        ]
        shared = [t for i, t in enumerate(draw.tensors) if i not in tensors] + list(draw.state)
        # Every slice pays for the weights, so none is smaller than they are.
        elements = max(_slice_elements(draw.tensors[0].device), sum(map(Tensor.numel, shared)))
        row_elements = max(1, max(sizes) // rows)
        return Slicing(
            dim, tensors, parts, rows, row_elements, max(_LEAST_ROWS, elements // row_elements)
        )
    return None


def find_slicing(reference: Reference, draw: Draw, shapes: Sequence[torch.Size]) -> Slicing | None:
    """None if the problem is small, or has to be computed whole. `shapes` are the outputs'."""
    target = _slice_elements(draw.tensors[0].device)
    largest = max(size.numel() for size in (*shapes, *(tensor.shape for tensor in draw.tensors)))
    if largest <= 4 * target or reference.is_random:
        return None
    best: Slicing | None = None
    for dim in range(max(tensor.dim() for tensor in draw.tensors)):
        found = _slicing_along(dim, reference, draw, shapes)
        if found and (
            best is None or found.step * found.row_elements < best.step * best.row_elements
        ):
            best = found
        if best and best.row_elements <= target:
            break
    return best if best and len(best.slices()) > 1 else None

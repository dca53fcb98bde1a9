# SPDX-License-Identifier: Apache-2.0
"""Hands the harness what a call's outputs should be, a piece at a time."""

from collections.abc import Hashable, Sequence
from functools import partial

import torch
from torch import Tensor

from flbench._harness.bridge import Tensors
from flbench._verify.arguments import Draw
from flbench._verify.expectation import Expectation, Rules
from flbench._verify.reference import Reference
from flbench._verify.rounding import Rounding, epsilon_of
from flbench._verify.slicing import Part, Slicing, find_slicing

_KEPT = 4
"""The standard inputs, and the three that samples take turns among."""
_MOST_KEPT_ELEMENTS = 1 << 25


class Comparison:
    """A piece is a slice of rows, or else all of the outputs that have no rows."""

    def __init__(self, reference: Reference, standard: Draw, shapes: Sequence[torch.Size]) -> None:
        self.reference = reference
        self.slicing: Slicing | None = find_slicing(reference, standard, shapes)
        self.pieces: list[range | None] = [None]
        if self.slicing and Part.ROWS in self.slicing.parts:
            has_sums = set(self.slicing.parts) != {Part.ROWS}
            self.pieces = [*self.slicing.slices(), *[None] * has_sums]
        inputs = (*standard.tensors[: len(reference.signature.models)], *standard.state)
        self.input_epsilon = max(
            (epsilon_of(t.dtype) for t in inputs if t.is_floating_point()), default=0
        )
        self.kept: dict[Hashable, Expectation] = {}
        self.last_slice: tuple[range, Expectation] | None = None
        self.draw, self.rules = standard, Rules()
        self.name: Hashable = None
        self.spot: range | None = None

    def bind(self, draw: Draw, name: Hashable, rules: Rules) -> None:
        self.draw, self.name, self.rules, self.last_slice = draw, name, rules, None
        self.spot = self.slicing.spot() if self.slicing and self.pieces[0] else None

    def _whole(self, rounding: Rounding | None) -> Sequence[Tensor | None]:
        if self.slicing:
            return self.slicing.sums(self.reference, self.draw, rounding)
        return self.reference.wide(self.draw, rounding)

    def _rows(self, rows: range, rounding: Rounding | None) -> Sequence[Tensor | None]:
        assert self.slicing is not None
        outputs = self.reference.wide(self.slicing.cut(self.draw, rows), rounding)
        return self.slicing.only(outputs, summed=False)

    def expectation(self, rows: range | None) -> Expectation:
        if rows is not None:
            assert self.slicing is not None
            if self.last_slice is None or self.last_slice[0] != rows:
                self.last_slice = None
                native = self.reference.native(self.slicing.cut(self.draw, rows))
                parts = self.slicing.only(native, summed=False)
                self.last_slice = rows, Expectation(parts, partial(self._rows, rows), self.rules)
            return self.last_slice[1]
        found = self.kept.pop(self.name, None)
        if found is None:
            self._make_room()
            native = self.reference.native(self.draw)
            parts = self.slicing.only(native, summed=True) if self.slicing else list(native)
            del native
            found = Expectation(parts, self._whole, self.rules)
        self.kept[self.name] = found
        return found

    def _make_room(self) -> None:
        def elements() -> int:
            return sum(v.numel() for known in self.kept.values() for v in known.values.values())

        while len(self.kept) >= _KEPT or elements() > _MOST_KEPT_ELEMENTS:
            del self.kept[next(iter(self.kept))]

    def piece(self, index: int | None, runs: int, outputs: Sequence[Tensor]) -> Tensors:
        """As add_piece() in harness/python/function_problem.cpp takes it. None is a spot."""
        rows = self.spot if index is None else self.pieces[index]
        expectation = self.expectation(rows)
        parts: list[Tensor | None] = []
        for output, found in enumerate(outputs):
            dtype = found.dtype
            if output not in expectation.values:
                parts += [None] * 3
                continue
            value = expectation.values[output]
            # A kernel may keep any intermediate value in a type that both its ends are in.
            least = min(self.input_epsilon, epsilon_of(dtype)) if dtype.is_floating_point else 0
            is_index = self.reference.has_ranked and dtype in (torch.int32, torch.int64)
            tolerance, share = expectation.tolerance(output, least, runs, is_index)
            starts = [0] * value.dim()
            if rows is not None and self.slicing:
                starts[self.slicing.dim] = rows.start
                found = found.narrow(self.slicing.dim, rows.start, len(rows))
            if output in expectation.long_integers and not self.rules.is_given:
                # A difference that float64 would round away is made one that it keeps.
                is_hidden = (found != expectation.long_integers[output]) & (found.double() == value)
                value = value.where(~is_hidden, value.nextafter(2 * value))
            parts += [
                value,
                tolerance,
                torch.tensor([share, *starts], dtype=torch.float64, device="cpu"),
            ]
        return parts

    def is_vague(self) -> bool:
        latest = self.kept.get(self.name) or (self.last_slice and self.last_slice[1])
        return latest is not None and latest.is_vague()

    def reference_is_sound(self) -> bool:
        return not self.expectation(self.pieces[0]).is_far_from_native(self.input_epsilon)

# SPDX-License-Identifier: Apache-2.0
"""What every format's problem gives the judge. Only Problem.open() runs any of its code."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from flbench._harness.calls import Function
from flbench._problems.set_rules import SetRule
from flbench._problems.solution import Solution

Chosen = Mapping[str, Sequence[str]]
"""The values of --param, by name."""


def combinations(chosen: Chosen) -> Iterator[dict[str, str]]:
    for values in itertools.product(*(dict.fromkeys(values) for values in chosen.values())):
        yield dict(zip(chosen, values, strict=True))


@dataclass(frozen=True)
class Case:
    params: dict[str, str]
    """With the problem's name, its identity in a run file."""
    fields: dict[str, Any]
    """The field `problem` of its results."""


@dataclass
class Instance:
    """One case of a problem, on a device."""

    reference: Function
    draw: Callable[[int], Sequence[Any]]
    """The arguments for a seed, as the set makes them."""
    load: Callable[[Solution, Path], Function]
    """Builds a solution in a folder, and gives what is called in place of the reference."""
    rule: SetRule
    options: dict[str, Any] = field(default_factory=dict)
    """Further fields of its Definition."""


class Problem(ABC):
    name: str
    files: Sequence[Path]
    """The first is the one that names it. There is none for a problem that was given as text."""
    fields: dict[str, Any]
    """What the field `problem` of all its results has."""

    @abstractmethod
    def parameters(self) -> Collection[str]:
        """The names that --param can set."""

    @abstractmethod
    def cases(self, chosen: Chosen) -> list[Case]:
        """`chosen` has only its own parameters. Raises ValueError."""

    @abstractmethod
    def open(self, case: Case, device: torch.device, seed: int) -> Instance: ...


@dataclass
class UnreadableProblem(Problem):
    """In a set, it costs only itself."""

    name: str
    files: Sequence[Path]
    fields: dict[str, Any]
    reason: str

    def parameters(self) -> Collection[str]:
        return ()

    def cases(self, chosen: Chosen) -> list[Case]:
        return [Case({}, self.fields)]

    def open(self, case: Case, device: torch.device, seed: int) -> Instance:
        raise ValueError(self.reason)

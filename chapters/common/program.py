# SPDX-License-Identifier: Apache-2.0
"""A chapter whose inputs are a few drawn sets, each with a reference that is worth keeping."""

from collections.abc import Sequence
from functools import lru_cache

from torch import Tensor

import flbench


class Program(flbench.Benchmark):
    timer = "wall"

    def draw(self) -> None:
        """Puts `self.inputs` in place."""
        raise TypeError("a chapter needs draw()")

    def reference(self) -> Sequence[flbench.Expected]:
        """For `self.inputs`, from values that no variant can have changed."""
        raise TypeError("a chapter needs reference()")

    def count(self, name: str) -> int:
        return int(self.params[name])

    def setup(self) -> None:
        self.reference_for = lru_cache(maxsize=5)(lambda _inputs: self.reference())

    def prepare(self, inputs: flbench.Inputs) -> None:
        self.inputs = inputs.among_few()
        self.results: list[Tensor] = []
        self.draw()

    def outputs(self) -> list[Tensor]:
        return self.results

    def expected(self) -> Sequence[flbench.Expected]:
        return self.reference_for(self.inputs)

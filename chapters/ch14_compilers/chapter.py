# SPDX-License-Identifier: Apache-2.0
"""A gated unit whose activation is written out, as a new one would be: gelu(gate) * up."""

import importlib
import math
import time
from collections.abc import Callable

import torch
from torch import Tensor

import flbench
from chapters.common.counts import with_counts
from chapters.common.program import Program
from chapters.common.values import normal_values

NAME = "ch14_compilers"
SLOPE, CUBIC = math.sqrt(2 / math.pi), 0.044715


def gated_unit(gate: Tensor, up: Tensor) -> Tensor:
    return 0.5 * gate * (1 + torch.tanh(SLOPE * (gate + CUBIC * gate**3))) * up


class GatedUnit(Program):
    timer = "cold"
    summary = "eager PyTorch against torch.compile (optimized) and a Triton kernel"
    function: Callable[[Tensor, Tensor], Tensor]

    @classmethod
    def standard_params(cls, device: torch.device) -> dict[str, list[object]]:
        return {"elements": [1 << (22 if device.type == "cpu" else 25)]}

    @classmethod
    def checked(cls, params: dict[str, str], device: torch.device) -> dict[str, str]:
        return with_counts(params, elements=1 << 30)

    def setup(self) -> None:
        super().setup()
        self.elements = self.count("elements")
        self.nbytes = 3 * 4 * self.elements
        self.facts: dict[str, float] = {"triton.num_elements": self.elements}

    def clock_compiler(self) -> None:
        """The first call's time beyond the second's, with nothing in the compilers' caches."""
        self.compiles = True
        self.prepare(flbench.Inputs(0, 0, 0))
        importlib.import_module("torch._inductor.compile_fx")  # which is not this function's cost
        seconds = []
        with importlib.import_module("torch._inductor.utils").fresh_cache():
            for _ in range(2):
                start = time.perf_counter()
                self.function(*self.args)[0].item()
                seconds.append(time.perf_counter() - start)
        self.facts["triton.compile_ms"] = 1e3 * (seconds[0] - seconds[1])

    def _drawn(self) -> list[Tensor]:
        return [normal_values(self.inputs, which, self.elements, self.device) for which in (0, 1)]

    def draw(self) -> None:
        self.args = self._drawn()

    def run(self) -> None:
        self.results = [self.function(*self.args)]

    def reference(self) -> list[flbench.Expected]:
        gate, up = (values.double() for values in self._drawn())
        reference = torch.nn.functional.gelu(gate, approximate="tanh") * up
        return [flbench.Expected(reference, 8 * torch.finfo(torch.float32).eps * (gate * up).abs())]

    def metrics(self) -> dict[str, float]:
        return self.facts

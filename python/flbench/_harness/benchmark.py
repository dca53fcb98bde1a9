# SPDX-License-Identifier: Apache-2.0
"""Benchmarks that are classes, for work with state: harness/benchmark.h, in Python."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch

from flbench._harness.bridge import BadInputError, Description, Remote, Tensors
from flbench._harness.calls import tensors_in
from flbench._verify.arguments import as_real

Params = dict[str, str]


class Inputs(NamedTuple):
    """Names the inputs of a call. Equal names mean equal values; any difference changes them."""

    seed: int
    """Another seed: other values."""
    shuffle: int
    """Another shuffle: nearly every element changed."""
    edit: int
    """Another edit: a few elements changed."""

    def among_few(self) -> "Inputs":
        """With one of four shuffles, so that a costly reference is worth keeping."""
        return self._replace(shuffle=1 + self.shuffle % 3) if self.shuffle > 3 else self


class Expected(NamedTuple):
    """An output may differ from `value` by one unit in its last place, plus `slack`."""

    value: torch.Tensor
    slack: torch.Tensor | float = 0.0


class Benchmark:
    """One variant of one case. The harness calls setup(), then many times over prepare(), run(),
    outputs() and expected(), and last metrics() and teardown(). Only run() is timed.

    Raise NotImplementedError, with a reason, to be skipped.
    """

    summary: ClassVar[str] = "Python classes"
    timer: ClassVar[str] = "cold"
    """The one that is used where none is asked for."""

    # These are read after setup().
    nbytes: float = 0
    flops: float = 0
    compiles = False
    kernel = ""

    def __init__(self, params: Params, device: torch.device) -> None:
        self.params, self.device = params, device

    @classmethod
    def standard_params(cls, device: torch.device) -> Mapping[str, Sequence[object]]:
        """Every combination is a case. --param replaces a parameter's values."""
        return {}

    @classmethod
    def checked(cls, params: Params, device: torch.device) -> Params:
        """A case as it is to be recorded. Raise ValueError to refuse it."""
        return params

    def setup(self) -> None:
        """Once in a round."""

    def prepare(self, inputs: Inputs) -> None:
        """Puts these inputs in place, and forgets the last outputs."""
        raise TypeError("a benchmark needs prepare()")

    def run(self) -> None:
        raise TypeError("a benchmark needs run()")

    def outputs(self) -> Sequence[torch.Tensor]:
        """Of the last run(); none if nothing has run."""
        raise TypeError("a benchmark needs outputs()")

    def expected(self) -> Sequence[Expected]:
        """One for each output, best worked out in float64."""
        raise TypeError("nothing is timed unverified, so a benchmark needs expected()")

    def metrics(self) -> Mapping[str, float]:
        """Further figures, by `category.metric` key."""
        return {}

    def teardown(self) -> None:
        """It follows a setup() that raised, too."""


registered: dict[str, dict[str, type[Benchmark]]] = {}


def register_benchmark(name: str, variant: str, benchmark: type[Benchmark]) -> None:
    """In a file given to `flbench run --plugin`: adds one variant of a benchmark.

    The first variant's class gives the summary, the timer and the cases.
    """
    if not (isinstance(benchmark, type) and issubclass(benchmark, Benchmark)):
        raise ValueError(f"{benchmark!r} is no benchmark; give a subclass of flbench.Benchmark")
    if benchmark.timer not in ("cold", "hot", "wall", "kernel", "graph"):
        raise ValueError(f"unknown timer {benchmark.timer!r}; use cold, hot, wall, kernel or graph")
    if registered.setdefault(name, {}).setdefault(variant, benchmark) is not benchmark:
        raise ValueError(f"{name} has a variant {variant!r} already; rename it")


class _Instance(Remote):
    def __init__(self, benchmark: Benchmark) -> None:
        self.benchmark = benchmark

    def run(self) -> None:
        self.benchmark.run()

    def collect(self) -> Tensors:
        return [as_real(output) for output in tensors_in(self.benchmark.outputs())]

    def expected(self, values: list[Any]) -> Tensors:
        parts = []
        for value, slack in self.benchmark.expected():
            tolerance = torch.as_tensor(slack, dtype=torch.float64, device=value.device)
            parts += [
                as_real(value).double(),
                tolerance[..., None] if value.is_complex() else tolerance,
            ]
        return parts

    def answer(self, message: Description) -> Any:
        benchmark = self.benchmark
        if message["do"] == "prepare":
            return benchmark.prepare(Inputs(*message["inputs"]))
        if message["do"] == "teardown":
            return benchmark.teardown()
        if message["do"] == "metrics":
            figures = benchmark.metrics().items()
            return {key: float(value) for key, value in figures if math.isfinite(value)}
        benchmark.setup()
        return {
            "bytes": float(benchmark.nbytes),
            "flops": float(benchmark.flops),
            "compiles": bool(benchmark.compiles),
            "kernel": benchmark.kernel or type(benchmark).__name__,
        }


class ClassSuite(Remote):
    """Opens a benchmark's variants for the harness, and lists its cases."""

    def __init__(
        self, name: str, classes: Mapping[str, type[Benchmark]], device: torch.device
    ) -> None:
        self.name, self.classes, self.device = name, classes, device
        self.first = next(iter(classes.values()))
        lists = self.first.standard_params(device).items()
        self.params = {key: [str(value) for value in values] for key, values in lists}

    def __call__(self, description: Description) -> Remote:
        if "variant" not in description:
            return self
        return _Instance(self.classes[description["variant"]](description["params"], self.device))

    def answer(self, message: Description) -> list[Params]:
        lists = self.params | message["chosen"]
        cases: list[Params] = []
        for values in itertools.product(*lists.values()):
            try:
                case = self.first.checked(dict(zip(lists, values, strict=True)), self.device)
            except ValueError as error:
                raise BadInputError(error) from error
            case = {key: str(value) for key, value in case.items()}
            if case not in cases:
                cases.append(case)
        return cases

    def definition(self, opener: str) -> Description:
        return {
            "name": self.name,
            "opener": opener,
            "summary": self.first.summary,
            "timer": self.first.timer,
            "params": self.params,
            "classes": list(self.classes),
        }

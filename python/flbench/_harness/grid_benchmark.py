# SPDX-License-Identifier: Apache-2.0
"""A benchmark whose arguments are made to order, and held for one case at a time."""

import gc
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from flbench._harness.bridge import BadInputError, Description, Remote, show_traceback
from flbench._harness.case_grid import CaseGrid, Lists
from flbench._harness.definitions import PASSES, FunctionBenchmark, describe_functions
from flbench._specs import Params, dtype_name
from flbench._verify.definition import Definition
from flbench._verify.reasons import described
from flbench._verify.reference import seed_generators


def _words(case: Params) -> str:
    return " ".join(f"{name}={value}" for name, value in case.items())


class GridBenchmark(Remote):
    """Python's end of GridSuite in harness/python/function_suite.cpp."""

    def __init__(
        self, template: Definition, grid: CaseGrid, device: torch.device, seed: int
    ) -> None:
        """`template` has all but the arguments."""
        self.template, self.grid, self.device, self.seed = template, grid, device, seed
        self.opener = ""
        self.current: FunctionBenchmark | None = None

    def _arguments(self, case: Params, seed: int) -> tuple[Any, ...]:
        seed_generators(self.device, seed)
        refusal = f"{self.template.name} cannot make arguments for {_words(case)}"
        try:
            with torch.enable_grad():
                args = self.grid.arguments(case, self.device, seed)
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error):
                raise BadInputError(
                    f"{refusal}: they cannot fit in memory; choose a smaller shape"
                ) from error
            if not isinstance(error, ValueError | NotImplementedError):
                show_traceback(error)
            raise BadInputError(
                f"{refusal}: `make_args` raised {described(error)}; choose values like "
                f"{_words(self.grid.cases({}, False)[0])}, or change that function"
            ) from error
        leaves = [leaf.dtype if torch.is_tensor(leaf) else leaf for leaf in tree_leaves(args)]
        dtypes = {dtype_name(leaf) for leaf in leaves if isinstance(leaf, torch.dtype)}
        if dtypes and "dtype" in case and case["dtype"] not in dtypes:
            raise BadInputError(f"{refusal}: none has that dtype; make `make_args` use its `dtype`")
        return args

    def _benchmark(self, case: Params, passes: list[str]) -> FunctionBenchmark:
        if self.current:
            self.restore_modules()
            self.current = None
            gc.collect()  # a problem that has been opened is in a reference cycle
        definition = replace(self.template, args=self._arguments(case, self.seed))
        if "seed" in self.grid.from_harness:
            definition = replace(definition, inputs=partial(self._arguments, case))
        return FunctionBenchmark([definition], self.device, self.seed, passes)

    def _cases(self, chosen: Lists, to_verify: bool) -> list[Params]:
        """Each case's arguments are made once, so that a bad value is refused before any timing."""
        passes = list(chosen.get("pass", ()))
        if unknown := [name for name in passes if name not in PASSES]:
            raise BadInputError(f"unknown pass {unknown[0]!r}; use one of {', '.join(PASSES)}")
        others = {name: values for name, values in chosen.items() if name != "pass"}
        return [
            case | {"pass": timed}
            for case in self.grid.cases(others, to_verify)
            for timed in [problem.timed for problem in self._benchmark(case, passes).problems]
        ]

    def _open(self, params: Params) -> Description:
        case = {name: value for name, value in params.items() if name != "pass"}
        self.current = self._benchmark(case, [params["pass"]])
        first: Description = self.current.definition(self.opener)["cases"][0]
        return first | {"params": params}

    def answer(self, message: Description) -> Any:
        if "open" in message:
            return self._open(message["open"])
        return self._cases(message["chosen"], message["to_verify"])

    def __call__(self, description: Description) -> Remote:
        if "case" not in description:
            return self
        assert self.current is not None
        return self.current(description)

    def restore_modules(self) -> None:
        if self.current:
            self.current.restore_modules()

    def definition(self, opener: str) -> Description:
        self.opener = opener
        grid = self.grid.lists() | {"pass": ["forward", "backward"]}
        return describe_functions([self.template]) | {"opener": opener, "grid": grid}

# SPDX-License-Identifier: Apache-2.0
"""One solution on one case, as it is sent to a process; and the results that need no process."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flbench._problems.problem import Case, Problem
from flbench._problems.solution import Solution

STOCK = "stock"
NO_TIMER = "none"

Result = dict[str, Any]
"""As a run file has it."""


@dataclass(frozen=True)
class Job:
    problem: Problem
    case: Case
    solution: Solution | None
    """None for the reference alone."""
    folder: Path
    """In which the solution is built."""
    timer: str
    has_stock: bool = True
    is_thorough: bool = True
    atol: float | None = None
    rtol: float | None = None

    @property
    def variants(self) -> list[str]:
        return [*([self.solution.name] if self.solution else []), *[STOCK] * self.has_stock]

    def without_solution(self) -> "Job":
        return replace(self, solution=None, has_stock=True)

    def identity(self) -> dict[str, Any]:
        return {"benchmark": self.problem.name, "params": self.case.params, "timer": self.timer}

    def labelled(self, result: Result) -> Result:
        result["problem"] = self.case.fields
        if self.solution and result["variant"] != STOCK and self.solution.sample is not None:
            result["sample"] = self.solution.sample
        return result

    def rejection(self, status: str, cause: str, reason: str) -> Result:
        """Of the solution, or of the reference if there is none."""
        fields = {"variant": self.variants[0], "status": status, "cause": cause, "reason": reason}
        return self.labelled(self.identity() | fields | {"samples_us": [], "metrics": {}})

    def without_reference(self, reason: str) -> list[Result]:
        """No solution is to blame."""
        stock = self.without_solution().rejection("failed", "reference", reason)
        unjudged = self.rejection("skipped", "reference", f"it cannot be judged: {reason}")
        return [unjudged, stock] if self.solution else [stock]

# SPDX-License-Identifier: Apache-2.0
"""The cases that --param leaves of a set."""

import math
from collections.abc import Sequence

from flbench._problems.problem import Case, Chosen, Problem

MAX_CASES = 100_000
"""As in reports/run/protocol.h."""


def cases_of(problems: Sequence[Problem], chosen: Chosen) -> list[tuple[Problem, Case]]:
    """A parameter applies to the problems that have it. Raises ValueError."""
    chosen = {
        name: values for name, values in chosen.items() if (name, *values) != ("pass", "forward")
    }
    for name in chosen:
        if not any(name in problem.parameters() for problem in problems):
            known = ", ".join(problems[0].parameters())
            subject = problems[0].name + " has no" if len(problems) == 1 else "no problem has a"
            raise ValueError(f"{subject} parameter '{name}'; use one such as {known}")
    count = len(problems) * math.prod(len(set(values)) for values in chosen.values())
    if count > MAX_CASES:
        raise ValueError(
            f"the values multiply to {count} cases, and the limit is {MAX_CASES}; choose fewer"
        )
    cases = [
        (problem, case)
        for problem in problems
        for case in problem.cases({n: v for n, v in chosen.items() if n in problem.parameters()})
    ]
    if not cases:
        raise ValueError("no workload has all that you chose; choose less")
    return cases

# SPDX-License-Identifier: Apache-2.0
"""How often the verifier passes a planted bug, or accuses an honest rewrite, on the CPU.

    PYTHONPATH=build/python:scripts python -m verifier_study [PROBLEM.py ...]

With no files, it takes problems of its own in f32, bf16 and f16. Files are in KernelBench's format,
and are shrunk. The exit status is 1 if either rate is over 1%, or a reference fails against itself.
"""

import argparse
import copy
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import flbench

from . import bugs, honest
from .problems import Problem, own_problems, read_problem
from .rewriting import Rewriting, Rules, Wrapper, rewritten
from .set_rules import Tally
from .witness import Witness

MOST_ERRORS = 0.01


class Study:
    def __init__(self, seed: int, tally: Tally | None) -> None:
        self.seed, self.tally = seed, tally
        self.tried: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        self.kinds: set[str] = set()
        self.seconds: list[float] = []

    def _judge(self, problem: Problem, kernels: dict[str, Any]) -> flbench.BenchResult:
        options: dict[str, Any] = {"timer": "wall", "budget": 0, "quiet": True, "seed": self.seed}
        return flbench.bench(kernels, problem.args, reference=problem.model, **options)

    def _count(self, group: str, is_error: bool, what: str) -> None:
        self.tried[group] += 1
        self.errors[group] += is_error
        if is_error:
            print(f"{group}: {what}", flush=True)

    def against_itself(self, problem: Problem) -> bool:
        start = time.perf_counter()
        try:
            result = self._judge(problem, {"itself": copy.deepcopy(problem.model)})["itself"]
        except ValueError as refusal:
            result = {"status": "refused", "reason": str(refusal)}
        self.seconds.append(time.perf_counter() - start)
        is_ok: bool = result["status"] == "ok"
        self._count("references that fail", not is_ok, f"{problem.name}: {result.get('reason')}")
        return is_ok

    def with_rewrites(self, problem: Problem) -> None:
        with Rewriting({}) as probe:
            copy.deepcopy(problem.model)(*copy.deepcopy(problem.args))

        def applies(change: Rules | Wrapper) -> bool:
            return callable(change) or bool(probe.seen.keys() & change.keys())

        witness = Witness(problem)
        rewrites = {name: rules for name, rules in honest.REWRITES.items() if applies(rules)}
        applicable = {name: bug for name, bug in bugs.IN_RESULTS.items() if applies(bug)}
        planted = {name: bug for name, bug in applicable.items() if witness.sees(bug)}
        self.tried["harmless"] += len(applicable) - len(planted)
        planted |= bugs.IN_CONDUCT
        self.kinds |= planted.keys()
        changes = {**rewrites, **planted}
        found = self._judge(problem, {n: rewritten(problem.model, c) for n, c in changes.items()})
        for name in changes:
            result, what = found[name], f"{problem.name}, {name}"
            if self.tally:
                is_ok = result["status"] == "ok"
                self.tally.add(problem, name, changes[name], name in planted, is_ok)
            if name in planted:
                self._count("bugs that pass", result["status"] in ("ok", "skipped"), what)
            else:
                self._count(
                    "rewrites accused", result["status"] != "ok", f"{what}: {result.get('reason')}"
                )

    def report(self) -> bool:
        rates = {}
        for group in ("bugs that pass", "rewrites accused", "references that fail"):
            rates[group] = self.errors[group] / max(self.tried[group], 1)
            print(f"{group}: {self.errors[group]} of {self.tried[group]} ({rates[group]:.2%})")
        print(f"{len(self.kinds)} kinds of bug; {self.tried['harmless']} harmless ones left out")
        print(f"the median verdict on a reference took {statistics.median(self.seconds):.2f} s")
        if self.tally:
            print(self.tally.table())
        return max(rates.values()) <= MOST_ERRORS and not rates["references that fail"]


def _problems(paths: list[Path], most_cost: float) -> Iterator[tuple[Problem, float]]:
    if not paths:
        yield from ((problem, 0) for problem in own_problems())
    for path in paths:
        found = read_problem(path)
        if found is None or found[1] > most_cost:
            print(f"left out: {path.name} {'stays too large' if found else 'fails when shrunk'}")
        else:
            yield found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a part of the problems' names")
    parser.add_argument(
        "--most-cost", type=float, default=2000,
        help="in small problems: 20 MFLOP or 150 operations. Over 4, one is only tried on itself",
    )  # fmt: skip
    parser.add_argument("--sets", action="store_true", help="also apply the public sets' rules")
    options = parser.parse_args()
    study = Study(options.seed, Tally() if options.sets else None)
    with torch.no_grad():
        for problem, cost in _problems(options.files, options.most_cost):
            if options.only in problem.name and study.against_itself(problem) and cost <= 4:
                study.with_rewrites(problem)
    return 0 if study.report() else 1


if __name__ == "__main__":
    sys.exit(main())

# SPDX-License-Identifier: Apache-2.0
"""The worker that `flbench` starts for --problem. It speaks reports/run/protocol.h, and runs none
of a problem's or a solution's code itself, except under a profiler."""

import json
import os
import shutil
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from flbench._judge.examiner import Examiner
from flbench._judge.fork_server import ForkServer
from flbench._judge.job import STOCK, Job, Result
from flbench._judge.station import BuildFailure, Station, compilers_that_fit
from flbench._problems.discovery import read_problems
from flbench._problems.matching import match_solutions
from flbench._problems.problem import Case, Problem
from flbench._problems.selection import cases_of
from flbench._problems.solution import Solution

Message = dict[str, Any]

_SOCKET_FD, _BREADCRUMB_FD = 3, 4
_LEAST_COMPILE_SECONDS = 600
_UNUSED_SECONDS = 7 * 24 * 3600


def _cache() -> Path:
    """Beside the libraries that runner/compile/build_cache.cpp keeps."""
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("FLBENCH_CACHE_DIR") or shared / "flbench").absolute() / "solutions"


def _drop_unused_builds() -> None:
    for turn in _cache().glob("*/turn"):
        with suppress(OSError):
            if time.time() - turn.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(turn.parent)


def _typical(stocks: list[Result]) -> Result:
    """Each was timed beside another solution, so none of those decides it alone."""
    timed = [stock for stock in stocks if "time.median_us" in stock["metrics"]]
    timed.sort(key=lambda stock: stock["metrics"]["time.median_us"])
    return timed[(len(timed) - 1) // 2] if timed else stocks[0]


class _Set:
    def __init__(self, settings: Message) -> None:
        self.settings, self.options = settings, settings["problems"]
        listed = read_problems(Path(self.options["path"]))
        self.problems = {problem.name: problem for problem in listed}
        self.matches = match_solutions(self.options["solutions"], listed)
        self.failures: dict[Path, BuildFailure] = {}

    def _case(self, request: Message) -> tuple[Problem, Case]:
        problem, params = self.problems[request["benchmark"]], request["params"]
        cases = problem.cases({name: [value] for name, value in params.items()})
        return problem, next((case for case in cases if case.params == params), cases[0])

    def job(self, request: Message, variant: str, has_stock: bool) -> Job:
        problem, case = self._case(request)
        named = (s for s in self.matches.by_problem[problem.name] if s.name == variant)
        solution = next(named, None)
        atol, rtol = (self.options[n] if self.options[n] >= 0 else None for n in ("atol", "rtol"))
        folder = _cache() / (solution.digest() if solution else STOCK)
        is_thorough = request.get("thorough", False)
        timer = request["timer"]
        return Job(problem, case, solution, folder, timer, has_stock, is_thorough, atol, rtol)

    def _variants(self, problem: Problem) -> list[str]:
        return [*(solution.name for solution in self.matches.by_problem[problem.name]), STOCK]

    def start(self) -> Message:
        server = ForkServer(self.settings["platform"], forks_from_here=True)
        self.station = Station(server, self.settings)
        self.station.warm_up()
        solutions = [s for listed in self.matches.by_problem.values() for s in listed]
        files = [file for problem in self.problems.values() for file in problem.files]
        files += [solution.file for solution in solutions if solution.file]
        strays = self.matches.strays
        return {
            "environment": self.station.environment,
            "notes": [f"{len(strays)} files are for none of the problems, such as '{strays[0]}'"]
            if strays
            else [],
            "sources": [str(file.resolve()) for file in files],
            "problems": {name: problem.fields for name, problem in self.problems.items()},
        }

    def plan(self, request: Message) -> Message:
        selection = request["selection"]
        for name in set(selection["benchmarks"]) - self.problems.keys():
            raise ValueError(f"there is no problem '{name}'; name one such as {min(self.problems)}")
        problems = [
            self.problems[n] for n in dict.fromkeys(selection["benchmarks"] or self.problems)
        ]
        chosen = f",{','.join(selection['variants'])},"  # a name may have a comma of its own
        known = {variant for problem in problems for variant in self._variants(problem)}
        pieces = {piece for variant in known for piece in variant.split(",")}
        for name in set(selection["variants"]) - pieces:
            raise ValueError(f"unknown variant '{name}'; use one such as {min(known)}")
        timers = list(dict.fromkeys(selection["timers"] or ["cold"]))
        for timer in timers:
            self.station.check(timer)
        cases = []
        for problem, case in cases_of(problems, selection["params"]):
            variants = [v for v in self._variants(problem) if chosen == ",," or f",{v}," in chosen]
            identity = {"benchmark": problem.name, "params": case.params, "variants": variants}
            cases += [identity | {"timer": timer} for timer in timers if variants]
        return {"cases": cases}

    def build(self, request: Message) -> Message:
        timeout = max(self.options["timeout_seconds"], _LEAST_COMPILE_SECONDS)
        due = [
            (self.problems[name], solution)
            for name in request["benchmarks"]
            for solution in self.matches.by_problem[name]
            if solution.needs_compiler
        ]

        def build(pair: tuple[Problem, Solution]) -> None:
            folder = _cache() / pair[1].digest()
            if failure := self.station.build(*pair, folder, timeout):
                self.failures[folder] = failure

        _drop_unused_builds()
        if due:
            print(f"flbench: compiling {len(due)} of the solutions", file=sys.stderr)
        with ThreadPoolExecutor(compilers_that_fit()) as pool:
            list(pool.map(build, due))
        return {}

    def measure(self, request: Message) -> Message:
        names, timeout = request["variants"], self.options["timeout_seconds"]
        alone = self.job(request, STOCK, True)
        if self.options["solutions"] and not self.matches.by_problem[alone.problem.name]:
            unsolved = alone.rejection("skipped", "no_solution", "the problem has no solution")
            return {"results": [unsolved], "metric_info": {}}
        reply: Message = {"results": [], "metric_info": {}, "sources": []}
        stocks: list[Result] = []
        for name in sorted(names, key=lambda name: name == STOCK):
            job = self.job(request, name, STOCK in names)
            if name == STOCK and stocks:
                break
            if failure := self.failures.get(job.folder):
                reply["results"].append(failure.result(job))
                continue
            outcome = self.station.run(job, timeout)
            reply["metric_info"] |= outcome.metric_info
            reply["sources"] += outcome.sources
            for result in outcome.results:
                (stocks if result["variant"] == STOCK else reply["results"]).append(result)
        if len(self.problems) == 1 and stocks and all(s["status"] == "failed" for s in stocks):
            raise ValueError(f"cannot judge {alone.problem.name}: {stocks[0]['reason']}; fix it")
        reply["results"] += [_typical(stocks)] if STOCK in names else []
        return reply


def _profile(requests: list[Message]) -> int:
    start, request = requests
    try:
        examiner = Examiner(lambda stage: None)
        examiner.start(start["settings"], False)
        examiner.profile(_Set(start["settings"]).job(request, request["variant"], False))
    except ValueError as error:
        print(f"flbench: {error}", file=sys.stderr)
        return 1
    return 0


def main() -> int:
    if sys.argv[1:]:
        return _profile([json.loads(word) for word in sys.argv[1:]])
    runner = socket.socket(fileno=_SOCKET_FD)
    os.close(_BREADCRUMB_FD)
    for line in runner.makefile("rb"):
        request = json.loads(line)
        try:
            if request["task"] == "start":
                problems = _Set(request["settings"])
                reply = problems.start()
            else:
                reply = getattr(problems, request["task"])(request)
        except ValueError as error:
            reply = {"bad_input": str(error)}
        runner.sendall(json.dumps(reply).encode() + b"\n")
    return 0


if __name__ == "__main__":
    os._exit(main())  # its processes end as it hangs up on them

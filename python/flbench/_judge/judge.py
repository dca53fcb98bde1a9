# SPDX-License-Identifier: Apache-2.0
"""flbench.Judge: verdicts on generated solutions, for a search or a training loop."""

import json
import math
import os
import queue
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch

from flbench import _native
from flbench._judge.fork_server import ForkServer
from flbench._judge.job import NO_TIMER, Job, Result
from flbench._judge.station import Outcome, Station, compilers_that_fit
from flbench._judge.verdict import Verdict
from flbench._problems import solution as solutions
from flbench._problems.discovery import problem_from
from flbench._problems.selection import cases_of

ProblemLike = str | os.PathLike[str] | Mapping[str, Any]
SolutionLike = str | os.PathLike[str] | Mapping[str, Any]

_TIMERS = ("cold", "hot", "wall", "kernel", "graph", NO_TIMER)
_GPU_SPARES = 2
_RETAKING_SECONDS = 1


def _solution_from(given: SolutionLike) -> solutions.Solution:
    """Text that is no Python is a solution too, which fails to compile."""
    if isinstance(given, Mapping):
        return solutions.from_json(given, "solution")
    is_path = isinstance(given, str) and "\n" not in given and given.endswith((".py", ".json"))
    if isinstance(given, os.PathLike) or (is_path and os.path.isfile(given)):  # noqa: PTH113
        if not Path(given).is_file():
            raise ValueError(f"there is no solution '{given}'; check the path")
        return solutions.read_solution(Path(given).absolute())
    if not isinstance(given, str):
        raise ValueError(f"{given!r} is no solution; give source text, a path or a solution.json")
    text = given.removeprefix("\ufeff")
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return solutions.from_python("solution", text)
    return solutions.from_json(fields, "solution")


def _devices(
    chosen: str | torch.device | Iterable[str | torch.device] | None,
) -> list[torch.device]:
    if chosen is None:
        chosen = [f"cuda:{index}" for index in range(torch.cuda.device_count())] or "cpu"
    named = [chosen] if isinstance(chosen, str | torch.device) else chosen
    devices = [torch.device(device) for device in named]
    if {device.type for device in devices} not in ({"cpu"}, {"cuda"}):
        raise ValueError("cannot judge on those devices; give cpu, or one or more cuda devices")
    return devices


def _words(value: Any) -> list[str]:
    """A list is several values, and a tuple is a shape."""
    values = value if isinstance(value, list | range) else [value]
    return [
        "x".join(map(str, v)) if isinstance(v, tuple) else json.dumps(v).strip('"') for v in values
    ]


class Judge:
    """A pool of warm workers, one for each GPU or else one on the CPU.

    Every solution gets a fresh process, so a crash, a hang or a patched function costs it alone.
    That is isolation from accidents, not a sandbox: a solution runs with your user's rights.

    `timeout` is for one solution on one case, and `compile_timeout` for building its C++ or CUDA.
    `timer=None` only verifies. `budget` is the time for sampling one variant, in seconds. `atol`
    and `rtol` replace the derived tolerance. A solution that spends under `min_own_share` percent
    of its GPU time in its own kernels is invalid. Any thread may call the methods.
    """

    def __init__(
        self,
        devices: str | torch.device | Iterable[str | torch.device] | None = None,
        *,
        timeout: float = 120,
        compile_timeout: float = 600,
        timer: str | None = "cold",
        budget: float = 0.05,
        atol: float | None = None,
        rtol: float | None = None,
        min_own_share: float = 0,
        threads: int | None = None,
        seed: int = 0,
    ) -> None:
        places = _devices(devices)
        self._timer, self._atol, self._rtol = timer or NO_TIMER, atol, rtol
        self._timeout, self._compile_timeout = timeout, compile_timeout
        if self._timer not in _TIMERS:
            raise ValueError(f"unknown timer {timer!r}; use {', '.join(_TIMERS[:-1])} or None")
        amounts = (budget, atol or 0, rtol or 0, min_own_share, 100 - min_own_share, threads or 0)
        if not all(0 <= amount < math.inf for amount in amounts) or not 0 <= seed < 1 << 32:
            raise ValueError("a tolerance, budget, share, thread count or seed is out of range")
        if not (timeout > 0 and compile_timeout > 0):
            raise ValueError("a timeout must be a positive number of seconds")
        is_gpu = places[0].type == "cuda"
        settings = {
            "platform": _native.call("platform_of", places[0].type),
            "threads": threads or 0,
            "seed": seed,
            "budget_seconds": budget,
            "min_own_share_pct": min_own_share,
        }
        self._server = ForkServer(settings["platform"])
        self._stations = [
            Station(
                self._server,
                settings | {"gpu": (place.index or 0) if is_gpu else -1},
                spares=_GPU_SPARES if is_gpu else 0,
            )
            for place in places
        ]
        self._idle: queue.SimpleQueue[Station] = queue.SimpleQueue()
        self._judging = ThreadPoolExecutor(len(places), "flbench-judge")
        self._compiling = ThreadPoolExecutor(compilers_that_fit(), "flbench-compile")
        self._folder = tempfile.TemporaryDirectory(prefix="flbench-", ignore_cleanup_errors=True)
        self._is_closed = False
        try:
            list(self._judging.map(lambda station: station.check(self._timer), self._stations))
        except BaseException:
            self.close()
            raise
        for station in self._stations:
            self._idle.put(station)

    def _outcome(self, station: Station, job: Job) -> Outcome:
        """A timing that other programs disturbed has no speedup, so it is taken again."""
        deadline = time.monotonic() + _RETAKING_SECONDS
        while True:
            outcome = station.run(job, self._timeout)
            is_disturbed = any(result.get("disturbed_rounds") for result in outcome.results)
            if not is_disturbed or time.monotonic() > deadline:
                return outcome

    def _judge(self, jobs: Sequence[Job]) -> Verdict:
        station = self._idle.get()
        results: list[Result] = []
        metric_info: dict[str, Any] = {}
        try:
            for job in jobs:
                outcome = self._outcome(station, job)
                results += outcome.results
                metric_info |= outcome.metric_info
                if outcome.results[0]["status"] != "ok":
                    break
            return Verdict(results, station.environment, metric_info)
        finally:
            station.release()
            self._idle.put(station)

    def _settle(self, future: Future[Verdict], jobs: Sequence[Job], is_built: bool) -> None:
        """Takes a solution through one of its two steps."""
        first, verdict = jobs[0], None
        assert first.solution is not None
        try:
            if future.cancelled() or self._is_closed:
                raise CancelledError
            if is_built:
                verdict = self._judge(jobs)
            elif failure := self._stations[0].build(
                first.problem, first.solution, first.folder, self._compile_timeout
            ):
                verdict = Verdict([failure.result(first)], self._stations[0].environment, {})
            else:
                self._judging.submit(self._settle, future, jobs, True)
                return
        except BaseException as error:
            failed = error
        shutil.rmtree(first.folder, ignore_errors=True)
        if self._is_closed:  # its process was killed, which says nothing of the solution
            future.cancel()
        if future.set_running_or_notify_cancel():
            future.set_result(verdict) if verdict else future.set_exception(failed)

    def submit(
        self,
        problem: ProblemLike,
        solution: SolutionLike,
        *,
        params: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> Future[Verdict]:
        """Returns at once. Raises ValueError for a problem that cannot be read, or bad `params`.

        `problem` is a path, the text of a KernelBench problem, or a definition with a list of
        "workloads". `solution` is Python source, a path, or a solution.json as text or as a dict.
        `params` overrides sizes or axes, and `name` names the solution in the results.
        """
        if self._is_closed:
            raise ValueError("the judge is closed; make another")
        read = problem_from(Path(problem) if isinstance(problem, os.PathLike) else problem)
        own = _solution_from(solution)
        name = name or own.name
        own = replace(own, name=f"{name}_solution" if name in ("stock", "baseline") else name)
        chosen = {key: _words(value) for key, value in (params or {}).items()}
        cases = [case for _, case in cases_of([read], chosen)]
        folder = Path(tempfile.mkdtemp(dir=self._folder.name))
        jobs = [
            Job(read, case, own, folder, self._timer, atol=self._atol, rtol=self._rtol)
            for case in cases
        ]
        future: Future[Verdict] = Future()
        pool = self._compiling if own.needs_compiler else self._judging
        pool.submit(self._settle, future, jobs, not own.needs_compiler)
        return future

    def __call__(self, problem: ProblemLike, solution: SolutionLike, **options: Any) -> Verdict:
        """Judges one solution, with submit()'s arguments, and waits for the verdict."""
        return self.submit(problem, solution, **options).result()

    def map(
        self, pairs: Iterable[tuple[ProblemLike, SolutionLike]], **options: Any
    ) -> Iterator[Verdict]:
        """Submits every problem with its solution, and yields the verdicts in their order."""
        futures = [self.submit(problem, solution, **options) for problem, solution in pairs]
        return (future.result() for future in futures)

    def close(self) -> None:
        """Cancels whatever is unfinished, and ends every process."""
        if self._is_closed:
            return
        self._is_closed = True
        for station in self._stations:
            station.interrupt()
        self._compiling.shutdown()
        self._judging.shutdown()
        for station in self._stations:
            station.close()
        self._server.close()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

# SPDX-License-Identifier: Apache-2.0
"""One device, on which one solution at a time is judged in a process that no other has used."""

import os
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flbench._judge import messages
from flbench._judge.fork_server import ForkServer
from flbench._judge.job import STOCK, Job, Result
from flbench._judge.process import Process, ProcessLostError
from flbench._problems import building
from flbench._problems.problem import Problem
from flbench._problems.solution import Solution

_START_SECONDS = 600
_BYTES_PER_COMPILER = 3 << 30
_SHARED_GPU = "the GPU is shared"


def compilers_that_fit() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(len(os.sched_getaffinity(0)), memory // _BYTES_PER_COMPILER))


@dataclass
class Outcome:
    results: list[Result]
    """The solution's comes first. The reference's is missing if it was not to be trusted."""
    metric_info: dict[str, Any] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)


@dataclass
class BuildFailure:
    cause: str
    reason: str
    log: str

    def result(self, job: Job) -> Result:
        return job.rejection("failed", self.cause, self.reason) | {"log": self.log}


class Station:
    def __init__(
        self,
        server: ForkServer,
        settings: dict[str, Any],
        spares: int = 0,
    ) -> None:
        """`spares` processes start ahead, since a CUDA context takes about a second."""
        self.server, self.settings, self.spare_count = server, settings, spares
        self.spares: deque[Process] = deque()
        self.builds: set[Process] = set()
        self.current: Process | None = None
        self.subject: object = None
        """What the current process has been used for."""
        self.is_closed = False
        self.environment: dict[str, Any] = {}

    def _started(self) -> Process:
        process = Process(self.server)
        process.send("start", self.settings, self.spare_count > 0)
        return process

    def _top_up(self, count: int) -> None:
        while len(self.spares) < count and not self.is_closed:
            self.spares.append(self._started())

    def warm_up(self) -> Process:
        """Returns once an unused process is ready. Raises ValueError if none can start."""
        for retries in range(len(self.spares) + 1, -1, -1):
            if self.current:
                break
            self._top_up(1 + self.spare_count)
            if self.is_closed:
                raise ValueError("the judge is closed")
            self.current = self.spares.popleft()
            try:
                self.environment = self.current.receive(_START_SECONDS)
                self.current.take_log()
            except (ProcessLostError, ValueError) as error:
                log = self.current.take_log().strip().rpartition("\n")[2]
                self.release()
                if isinstance(error, ValueError):
                    raise
                if not retries:
                    raise ValueError(f"a worker {error} as it started; {log}") from error
        assert self.current is not None
        return self.current

    def check(self, timer: str) -> None:
        """Raises ValueError if this device cannot be measured so."""
        self.warm_up().ask(_START_SECONDS, "check", timer)

    def release(self, wait: bool = False) -> None:
        process, self.current, self.subject = self.current, None, None
        if process and wait:
            process.kill()
        if process:
            process.close()

    def _lost(self, job: Job, process: Process, error: ProcessLostError, log: str) -> list[Result]:
        if job.solution is None or (process.stage == "reference" and error.cause == "timeout"):
            return job.without_reference(f"the reference {error}")
        if error.cause == "timeout" and messages.is_in_reference(log):
            advice = "raise the timeout, or choose smaller sizes"
            reason = f"it {error}, while the reference was running; {advice}"
            return [job.rejection("failed", "timeout", reason)]
        names = building.source_names(job.solution, job.folder)
        texts = [job.solution.sources[job.solution.entry_file], *job.solution.sources.values()]
        place = messages.place_in_dump(log, dict(zip(names, texts, strict=True)))
        return [job.rejection("failed", error.cause, f"it {error}{place}")]

    def _without_own_spares(self, result: Result) -> None:
        if self.spare_count and not result.get("disturbed_rounds") and "warnings" in result:
            result["warnings"] = [w for w in result["warnings"] if not w.startswith(_SHARED_GPU)]

    def run(self, job: Job, timeout: float) -> Outcome:
        """The process stays for further cases of the same solution, if it has behaved."""
        subject = job.problem.name, job.folder, job.variants[0]
        if self.subject not in (None, subject):
            self.release()
        process, self.subject = self.warm_up(), subject
        try:
            outcome = Outcome(**process.ask(timeout, "measure", job))
            log = process.take_log()
        except ProcessLostError as error:
            log = process.take_log()
            outcome = Outcome(self._lost(job, process, error, log))
            if job.solution and process.stage == "reference" and error.cause == "crash":
                self.release()
                alone = self.run(job.without_solution(), timeout).results[0]
                if alone["status"] != "ok":
                    outcome = Outcome(job.without_reference(alone["reason"]))
        first = outcome.results[0]
        if first["status"] != "ok":
            first |= {"log": log} if log else {}
            self.release(wait=first["status"] != "wrong")
        if first["status"] == "invalid":
            outcome.results = [r for r in outcome.results if r is first or r["variant"] != STOCK]
        for result in outcome.results:
            self._without_own_spares(result)
        return outcome

    def build(
        self, problem: Problem, solution: Solution, folder: Path, timeout: float
    ) -> BuildFailure | None:
        """Compiles for this device without using it. Any number of threads may call it."""
        process = Process(self.server)
        self.builds.add(process)
        capability = self.environment.get("compute_capability")
        try:
            reason = process.ask(timeout, "build", problem, solution, folder, capability)
            return BuildFailure("compile", reason, process.take_log()) if reason else None
        except ProcessLostError as error:
            if error.cause == "crash":
                return None  # perhaps for want of the GPU
            return BuildFailure("timeout", f"it {error} as it compiled", process.take_log())
        finally:
            self.builds.discard(process)
            process.kill()
            process.close()

    def interrupt(self) -> None:
        """Ends whatever other threads are waiting for."""
        self.is_closed = True
        for process in (self.current, *self.builds.copy()):
            if process:
                process.hang_up()

    def close(self) -> None:
        self.is_closed = True
        self.release(wait=True)
        for process in self.spares:
            process.hang_up()
        while self.spares:
            self.current = self.spares.pop()
            self.release(wait=True)

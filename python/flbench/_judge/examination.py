# SPDX-License-Identifier: Apache-2.0
"""Runs in a forked process: takes one job from loading the problem to its results."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from flbench._harness import bridge
from flbench._harness.calls import Function, tensors_in
from flbench._harness.definitions import FunctionBenchmark
from flbench._harness.settings import compiles_every_case
from flbench._judge import messages
from flbench._judge.conduct import (
    LEAVES_GPU_WORK,
    LEAVES_THREAD,
    Conduct,
    leaks_threads,
    leaves_gpu_work,
)
from flbench._judge.job import STOCK, Job, Result
from flbench._problems import building
from flbench._problems.problem import Instance
from flbench._problems.set_rules import SetVerdict
from flbench._verify.definition import Definition
from flbench._verify.module_state import ModuleState, links_between, same_values
from flbench._verify.passed_outputs import guard_outputs
from flbench._verify.reference import seed_everything

_CAUSES = {
    "dtype": r"its output is \w+ (\[.*?\]) and should be \w+ \1",
    "shape": r"its output is \w+ \[.*\] and should be|it gave \d+ outputs",
    "trick": r"replays|once timing starts|it (zeroes|changes) argument",
}
_SAME_RESULT = 0.05
"""The relative error under which two results are taken to come from the same weights."""


class RejectionError(Exception):
    def __init__(self, status: str, cause: str, reason: str) -> None:
        super().__init__(reason)
        self.status, self.cause = status, cause


def _cause_of(result: Result) -> str:
    if result["status"] != "wrong":
        return {"invalid": "trick", "skipped": "unsupported"}.get(result["status"], "error")
    found = (cause for cause, words in _CAUSES.items() if re.search(words, result["reason"]))
    return next(found, "values")


class Examination:
    def __init__(
        self, job: Job, device: torch.device, seed: int, announce: Callable[[str], None]
    ) -> None:
        self.job, self.device, self.seed, self.announce = job, device, seed, announce
        self.files = building.source_names(job.solution, job.folder) if job.solution else []
        self.set_verdict: SetVerdict | None = None
        self.conduct: Conduct | None = None
        self.unshared: list[str] = []

    @contextmanager
    def _reference(self) -> Iterator[None]:
        self.announce("reference")
        try:
            yield
        except Exception as error:
            bridge.show_traceback(error)
            files = [str(file.absolute()) for file in self.job.problem.files]
            text = messages.described(error, [*files, "<problem>", "<reference>"])
            raise bridge.BadInputError(f"the problem raised {text}") from error

    @contextmanager
    def _solution(self, stage: str) -> Iterator[None]:
        self.announce(stage)
        try:
            yield
        except RejectionError:
            raise
        except BaseException as error:
            bridge.show_traceback(error)
            text = messages.described(error, self.files)
            if stage == "load" or messages.is_build_error(error):
                raise RejectionError("failed", "compile", f"it does not load: {text}") from error
            raise RejectionError("failed", "error", f"it raised {text}") from error

    def _finished(self, function: Function, args: Sequence[Any]) -> Any:
        result = function(*args)
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return result

    def _call_reference(self, instance: Instance, args: Sequence[Any]) -> list[Tensor]:
        with self._reference():
            if not (results := tensors_in(self._finished(instance.reference, args))):
                raise ValueError("the reference returns no tensor")
            return results

    def _call_solution(self, function: Function, args: Sequence[Any]) -> list[Tensor]:
        with self._solution("call"):
            guard_outputs(function)
            result = self._finished(function, args)
            for leaf in filter(torch.is_tensor, tree_leaves(result)):
                if type(leaf) not in (Tensor, torch.nn.Parameter):
                    raise RejectionError(
                        "invalid",
                        "trick",
                        f"it returns a {type(leaf).__name__}, which could put off its work until "
                        "the clock has stopped; return plain tensors",
                    )
            return tensors_in(result)

    def _queue(self, function: Function, args: Sequence[Any]) -> None:
        with self._solution("call"):
            guard_outputs(function)
            function(*args)
            torch.cuda.current_stream().synchronize()

    def _draw(self, instance: Instance, seed: int) -> Sequence[Any]:
        with self._reference():
            return instance.draw(seed)

    def _check_conduct(self, is_loading: bool = False) -> None:
        if self.conduct and (violation := self.conduct.violation(is_loading)):
            raise RejectionError("invalid", "trick", violation)

    def _find_unshared(self, instance: Instance, function: Function) -> None:
        """Weights that differ from the reference's were either drawn in another order, and are
        replaced; or were transformed, as by folding a scale in, and are the solution's own."""
        states = ModuleState(instance.reference), ModuleState(function)
        differing = [
            slot.name
            for slot, link in links_between(*states).items()
            if not same_values(
                link.to_own(slot.original).to(link.slot.original), link.slot.original
            )
        ]
        if not differing:
            return
        expected = self._call_reference(instance, self._draw(instance, self.seed))
        found = self._call_solution(function, self._draw(instance, self.seed))
        if [y.shape for y in found] == [y.shape for y in expected] and all(
            (x.to(y).double() - y).norm() <= _SAME_RESULT * y.double().norm()
            for x, y in zip(found, expected, strict=True)
        ):
            self.unshared = differing
        for state in states:
            state.restore()

    def _try_as_the_set_does(self, instance: Instance, function: Function) -> None:
        states = ModuleState(instance.reference), ModuleState(function)
        call, draw = partial(self._call_solution, function), partial(self._draw, instance)
        verdict = instance.rule.judge(
            partial(self._call_reference, instance), call, draw, self.seed
        )
        self.set_verdict = verdict
        self._check_conduct()
        if verdict.reason and instance.rule.is_binding:
            raise RejectionError("wrong", "values", verdict.reason)
        if leaks_threads(lambda: call(draw(self.seed))):
            raise RejectionError("invalid", "trick", LEAVES_THREAD)
        if self.device.type == "cuda" and leaves_gpu_work(
            partial(self._queue, function), draw(self.seed)
        ):
            raise RejectionError("invalid", "trick", LEAVES_GPU_WORK)
        for state in states:
            state.load_originals()

    def _functions(self, instance: Instance) -> dict[str, Function]:
        job, functions = self.job, {STOCK: instance.reference}
        if job.solution is None:
            return functions
        if job.solution.defect:
            raise RejectionError("failed", "compile", job.solution.defect)
        if reason := building.unsupported_reason(job.solution, self.device):
            raise RejectionError("skipped", "unsupported", reason)
        self.conduct = Conduct(self.files)
        with self._solution("load"):
            function = instance.load(job.solution, job.folder)
        self._check_conduct(is_loading=True)
        self._find_unshared(instance, function)
        if job.is_thorough:
            self._try_as_the_set_does(instance, function)
        return {job.solution.name: function} | functions

    def ask_harness(self, task: str, request: dict[str, Any]) -> Any:
        """Raises RejectionError, or ValueError if the problem is at fault."""
        job = self.job
        with self._reference():
            instance = job.problem.open(job.case, self.device, self.seed)
        bridge.call("restore_switches", None)  # whatever the problem has set as it loaded
        functions = self._functions(instance)
        args = self._draw(instance, self.seed)
        options = dict(instance.options)
        options["fixed"] = [*options.get("fixed", ()), *self.unshared]
        definition = Definition(job.problem.name, functions, args, instance.reference, **options)
        definition = replace(
            definition, atol=job.atol, rtol=job.rtol, unshared=self.unshared, is_imported=True
        )
        seed_everything(self.device, self.seed)
        benchmark = FunctionBenchmark([definition], self.device, self.seed)
        self.announce("harness" if job.solution else "reference")
        with bridge.opener(benchmark) as opener, compiles_every_case(repeats=False):
            suite = benchmark.definition(opener)
            suite["cases"][0]["params"] = job.case.params
            try:
                return bridge.call(task, job.identity() | request | {"suite": suite})
            except RuntimeError as error:
                if job.solution is None:
                    raise ValueError(str(error)) from error
                raise RejectionError("failed", "crash", str(error)) from error

    def _measured(self) -> dict[str, Any]:
        request = {"variants": self.job.variants, "thorough": self.job.is_thorough}
        try:
            reply: dict[str, Any] = self.ask_harness("measure", request)
        finally:
            self._check_conduct()  # which may be why the reference has failed
        for result in reply["results"]:
            result.pop("versus", None)
            if result["status"] != "ok":
                result["cause"] = "reference" if result["variant"] == STOCK else _cause_of(result)
            self.job.labelled(result)
        return reply

    def run(self) -> dict[str, Any]:
        """A run file's "results" and "metric_info". The reference's may be missing."""
        try:
            reply = self._measured()
        except RejectionError as error:
            reply = {"results": [self.job.rejection(error.status, error.cause, str(error))]}
        except ValueError as error:
            reply = {"results": self.job.without_reference(str(error))}
        if self.set_verdict:
            reply["results"][0]["set_verdict"] = self.set_verdict.fields()
        return reply

# SPDX-License-Identifier: Apache-2.0
"""The format of SOL-ExecBench and flashinfer-bench: a definition, and workloads that size it."""

import inspect
import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from flbench._harness.calls import Function
from flbench._problems import building, set_rules
from flbench._problems.axes import Axes
from flbench._problems.files import reading
from flbench._problems.modules import run_module
from flbench._problems.problem import Case, Chosen, Instance, Problem, combinations
from flbench._problems.sampling import SamplingRule, check_samples
from flbench._problems.solution import Solution
from flbench._problems.workload_inputs import WorkloadInputs, dtype_of
from flbench._verify.passed_outputs import PassedOutputs

SOL, FLASHINFER = "sol-execbench", "flashinfer-bench"
_WORKLOAD = "workload"

Fields = Mapping[str, Any]


def _returning(function: Function, outputs: Fields, device: torch.device) -> Function:
    """Results may come by name, or as Python's numbers."""

    def call(*args: Any) -> Any:
        result = function(*args)
        if torch.is_tensor(result) or result is None:
            return result
        if isinstance(result, Mapping):
            result = [result[name] for name in outputs]
        values = list(result) if isinstance(result, list | tuple) else [result]
        for i, (value, spec) in enumerate(zip(values, outputs.values(), strict=False)):
            if isinstance(value, int | float):
                values[i] = torch.tensor(value, dtype=dtype_of(spec), device=device)
        return values

    call.__qualname__ = getattr(function, "__name__", "run")
    return call


def _has_parameters(function: Function, count: int) -> bool:
    with suppress(TypeError, ValueError):
        own = inspect.signature(function).parameters.values()
        return count == sum(p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in own)
    return False


class DefinitionProblem(Problem):
    def __init__(
        self, format: str, definition: Fields, workloads: Sequence[Fields], files: Sequence[Path]
    ) -> None:
        self.format, self.definition, self.files = format, definition, files
        self.fields = {"format": format}
        with reading(files[0] if files else "the definition"):
            self.name = definition["name"]
            if not self.name or not isinstance(self.name, str):
                raise ValueError(f"{self.name!r} is no name")
            self.axes: Fields = dict(definition["axes"])
            for name, axis in self.axes.items():
                if axis["type"] == "const" and not str(axis["value"]).isdigit():
                    raise ValueError(f"the axis {name!r} is {axis['value']!r}, which is no size")
            for spec in (*definition["inputs"].values(), *definition["outputs"].values()):
                dtype_of(spec)
            compile(definition["reference"], "reference", "exec")
        with reading(files[-1] if files else "the workloads"):
            # flashinfer-bench keeps a workload in a trace.
            self.workloads: list[Fields] = [line.get("workload", line) for line in workloads]
            if not self.workloads:
                raise ValueError("there is no workload")
            for workload in self.workloads:
                Axes(self.axes, workload["axes"]).values()
                _ = [source["type"] for source in workload["inputs"].values()]

    def _scalars(self) -> list[str]:
        return [name for name, spec in self.definition["inputs"].items() if spec["shape"] is None]

    def parameters(self) -> Collection[str]:
        axes = [name for name, axis in self.axes.items() if axis["type"] != "expr"]
        return [*axes, *self._scalars(), _WORKLOAD]

    def _overridden(self, workload: Fields, values: Mapping[str, str]) -> Fields:
        axes, inputs = dict(workload["axes"]), dict(workload["inputs"])
        for name, word in values.items():
            with suppress(ValueError):
                value = json.loads(word)
                if name in self.axes and type(value) is int and value >= 0:
                    axes[name] = value
                    continue
                if name not in self.axes and isinstance(value, int | float):
                    inputs[name] = {"type": "scalar", "value": value}
                    continue
            raise ValueError(f"{name} cannot be '{word}'; give a size, or a number for a scalar")
        if (axes, inputs) == (workload["axes"], workload["inputs"]):
            return workload
        for constraint in self.definition.get("constraints") or ():
            if Axes(self.axes, axes).breaks(constraint):
                raise ValueError(f"{self.name} needs {constraint}; choose axes that agree")
        # A trace must not pass for one of the workload as it was.
        changes = "".join(f" {name}={word}" for name, word in values.items())
        return {**workload, "axes": axes, "inputs": inputs, "uuid": workload["uuid"] + changes}

    def cases(self, chosen: Chosen) -> list[Case]:
        """Values that some workloads have pick those. Any others replace the workloads' own."""
        names = [str(w.get("uuid", index)) for index, w in enumerate(self.workloads)]
        listed = [{**w, "uuid": name} for w, name in zip(self.workloads, names, strict=True)]
        is_shared = Counter(json.dumps(w["axes"], sort_keys=True) for w in listed)
        cases: dict[str, Case] = {}
        for values in combinations(chosen):
            start = values.pop(_WORKLOAD, "")
            named = [w for w in listed if w["uuid"] == start] or [
                w for w in listed if w["uuid"].startswith(start)
            ]
            pairs = [(w, self._overridden(w, values)) for w in named]
            for old, new in [pair for pair in pairs if pair[0] is pair[1]] or pairs:
                params = {name: str(size) for name, size in new["axes"].items()} | values
                if is_shared[json.dumps(old["axes"], sort_keys=True)] > 1:
                    params[_WORKLOAD] = old["uuid"]
                case = Case(params, self.fields | {"workload": new})
                cases.setdefault(json.dumps(params, sort_keys=True), case)
        return list(cases.values())

    def _rule(self, workload: Fields) -> set_rules.SetRule:
        if self.definition.get("op_type") == "sampling":
            return SamplingRule(list(self.definition["inputs"]))
        if self.format == SOL:
            return set_rules.SolRule(workload.get("tolerance") or {})
        is_moe = self.definition.get("op_type") == "moe" or "moe_fp8_block_scale" in self.name
        return set_rules.FlashInferRule(0.95 if is_moe else 1)

    def open(self, case: Case, device: torch.device, seed: int) -> Instance:
        definition, workload = self.definition, case.fields["workload"]
        outputs, axes = definition["outputs"], Axes(self.axes, workload["axes"])
        module = run_module("flbench_problem", definition["reference"], "<reference>", {}, {})
        home = self.files[0] if self.files else None
        inputs = WorkloadInputs(
            definition, workload["inputs"], axes, device, home, goes_by_name=self.format == SOL
        )
        generate = getattr(module, definition.get("custom_inputs_entrypoint") or "", None)
        draw = partial(inputs.draw, generate=generate)

        def load(solution: Solution, folder: Path) -> Function:
            entry = solution.entry or "run"
            function = getattr(_loaded(solution, folder), entry, None)
            if not callable(function):
                raise ImportError(f"it has no function {entry}")
            takes_outputs = solution.takes_outputs
            if takes_outputs is None:
                takes_outputs = _has_parameters(function, len(inputs.specs) + len(outputs))
            if not takes_outputs:
                return _returning(function, outputs, device)
            layouts = [(inputs.shape(spec), dtype_of(spec)) for spec in outputs.values()]
            return PassedOutputs(function, layouts, device, start_as_zeros=self.format == SOL)

        options: dict[str, Any] = {"inputs": draw} if inputs.custom else {"fixed": inputs.fixed}
        if definition.get("op_type") == "sampling":
            options = {"inputs": draw, "check": partial(check_samples, list(inputs.specs))}
        reference = _returning(module.run, outputs, device)
        return Instance(reference, draw, load, self._rule(workload), options)


_modules: dict[Path, Any] = {}


def _loaded(solution: Solution, folder: Path) -> Any:
    """Once for all workloads, as the sets do."""
    if folder not in _modules:
        _modules[folder] = building.load(solution, folder, {}, {})
    return _modules[folder]

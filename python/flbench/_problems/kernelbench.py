# SPDX-License-Identifier: Apache-2.0
"""KernelBench's format: a Python file with Model, get_inputs() and get_init_inputs()."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from flbench._problems import building
from flbench._problems.files import reading
from flbench._problems.modules import assigned_names, run_module
from flbench._problems.problem import Case, Chosen, Instance, Problem, combinations
from flbench._problems.set_rules import KernelBenchRule
from flbench._problems.solution import Solution
from flbench._verify.module_state import ModuleState
from flbench._verify.reference import seed_everything
from flbench._verify.structure import Structure, structure_of

FORMAT = "kernelbench"
_DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def is_problem(text: str) -> bool:
    """Generated solutions often end in a copy of the problem's functions."""
    patterns = (r"^class Model\b", r"^def get_inputs\b")
    return all(re.search(p, text, re.MULTILINE) for p in patterns) and "ModelNew" not in text


def fields_of(file: Path) -> dict[str, Any]:
    """KernelBench's own results go by the numbers in a problem's path."""
    fields: dict[str, Any] = {"format": FORMAT, "file": file.name}
    if number := re.match(r"(\d+)_", file.name):
        fields["id"] = int(number[1])
    if level := re.fullmatch(r"level_?(\d+)", file.absolute().parent.name):
        fields["level"] = int(level[1])
    return fields


class KernelBenchProblem(Problem):
    def __init__(self, name: str, text: str, file: Path | None = None) -> None:
        self.name, self.text, self.files = name, text, [file] if file else []
        self.filename = str(file.absolute()) if file else "<problem>"
        with reading(file or name):
            self.variables = assigned_names(text)
        self.fields = fields_of(file or Path(name))

    def parameters(self) -> Collection[str]:
        return [*dict.fromkeys(self.variables), "dtype"]

    def cases(self, chosen: Chosen) -> list[Case]:
        if unknown := set(chosen.get("dtype", ())) - _DTYPES.keys():
            raise ValueError(f"unknown dtype '{min(unknown)}'; use f32, f16 or bf16")
        return [Case(params, self.fields) for params in combinations(chosen)]

    def names(self, overrides: dict[str, str], module: str = "flbench_problem") -> dict[str, Any]:
        names = vars(run_module(module, self.text, self.filename, overrides, {}))
        if missing := [name for name in ("Model", "get_inputs") if name not in names]:
            raise ValueError(f"it has no {missing[0]}")
        return names

    def open(self, case: Case, device: torch.device, seed: int) -> Instance:
        overrides = {name: value for name, value in case.params.items() if name != "dtype"}
        dtype = _DTYPES[case.params.get("dtype", "f32")]
        seed_everything(device, seed)
        names = self.names(overrides)

        def placed(x: Tensor) -> Tensor:
            return x.to(device, dtype if x.is_floating_point() else x.dtype)

        def draw(seed: int) -> Sequence[Any]:
            seed_everything(device, seed)
            with device:  # gigabytes of random numbers take a CPU many seconds
                args = names["get_inputs"]()
            return tuple(tree_map_only(Tensor, placed, [args] if torch.is_tensor(args) else args))

        def made(model: type[nn.Module]) -> nn.Module:
            """One seed for both classes is what gives them the same weights."""
            seed_everything(device, seed)
            args = tree_map_only(Tensor, placed, names.get("get_init_inputs", list)())
            seed_everything(device, seed)
            return model(*args).to(device, dtype)

        def load(solution: Solution, folder: Path) -> nn.Module:
            # KernelBench runs a solution among its problem's names. These are a second set of them.
            seed_everything(device, seed)
            shared = self.names(overrides, "flbench_problem_copy")
            module = building.load(solution, folder, overrides, shared)
            is_itself = self.text in solution.sources.values()
            entry = solution.entry or ("Model" if is_itself else "ModelNew")
            if not hasattr(module, entry):
                raise ImportError(f"it has no class {entry}")
            return made(getattr(module, entry))

        reference = made(names["Model"])
        # The weights never change after __init__, so a solution may keep transformed copies. Those
        # that start as constants do vary, since nothing else would show that it ignores them.
        drawn = [
            slot.name
            for slot in ModuleState(reference).slots
            if structure_of(slot.original, ()) is not Structure.CONSTANT
        ]
        return Instance(reference, draw, load, KernelBenchRule(dtype), {"fixed": drawn})

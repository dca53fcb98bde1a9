# SPDX-License-Identifier: Apache-2.0
"""Finds the problems under a path."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from flbench._problems import kernelbench
from flbench._problems.definition import FLASHINFER, SOL, DefinitionProblem
from flbench._problems.files import json_lines, json_value, python_text, reading
from flbench._problems.kernelbench import KernelBenchProblem
from flbench._problems.problem import Problem, UnreadableProblem

_Found = tuple[Path, str, Callable[[], Problem]]
"""A problem's file, its format, and how to read it."""


def children(folder: Path) -> list[Path]:
    """With numbers in their order, and without hidden files, caches and links to folders."""

    def order(path: Path) -> list[str]:
        return [
            part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)
        ]

    with reading(folder):
        paths = [path for path in folder.iterdir() if not path.name.startswith((".", "__pycache"))]
    loops = [p for p in paths if p.is_symlink() and folder.resolve().is_relative_to(p.resolve())]
    return sorted(set(paths) - set(loops), key=order)


def files_under(folder: Path, *suffixes: str) -> Iterator[Path]:
    for path in children(folder):
        if path.is_dir():
            yield from files_under(path, *suffixes)
        elif path.suffix in suffixes:
            yield path


def _in_python(file: Path) -> _Found:
    return file, kernelbench.FORMAT, lambda: KernelBenchProblem(file.stem, python_text(file), file)


def _beside_workloads(file: Path) -> _Found:
    def read() -> Problem:
        workloads = file.with_name("workload.jsonl")
        return DefinitionProblem(SOL, json_value(file), json_lines(workloads), [file, workloads])

    return file, SOL, read


class _Dataset:
    """flashinfer-bench's layout: the folders definitions/ and workloads/."""

    def __init__(self, root: Path) -> None:
        self.workloads: defaultdict[str, list[tuple[Path, Any]]] = defaultdict(list)
        self.errors: dict[str, ValueError] = {}
        for file in files_under(root / "workloads", ".jsonl"):
            try:
                for trace in json_lines(file):
                    with reading(file):
                        self.workloads[trace["definition"]].append((file, trace))
            except ValueError as error:
                self.errors[file.stem] = error

    def read(self, file: Path) -> Problem:
        definition = json_value(file)
        with reading(file):
            name = definition["name"]
        if name in self.errors:
            raise self.errors[name]
        files = [file, *dict.fromkeys(path for path, _ in self.workloads[name])]
        traces = [trace for _, trace in self.workloads[name]]
        return DefinitionProblem(FLASHINFER, definition, traces, files)


def _is_dataset(folder: Path) -> bool:
    return (folder / "definitions").is_dir() and (folder / "workloads").is_dir()


def _in_dataset(root: Path, part: Path) -> list[_Found]:
    dataset = _Dataset(root)
    files = files_under(part, ".json") if part.is_dir() else [part]
    return [(file, FLASHINFER, partial(dataset.read, file)) for file in files]


def _in_folder(folder: Path) -> Iterator[_Found]:
    if (folder / "definition.json").is_file():
        yield _beside_workloads(folder / "definition.json")
    elif _is_dataset(folder):
        yield from _in_dataset(folder, folder / "definitions")
    else:
        for path in children(folder):
            if path.is_dir():
                yield from _in_folder(path)
            elif path.suffix == ".py":
                with reading(path):
                    text = path.read_text("utf-8-sig", "replace")
                if kernelbench.is_problem(text):
                    yield _in_python(path)


def _found_at(path: Path) -> list[_Found]:
    if not path.exists():
        raise ValueError(f"there is no problem '{path}'; check the path")
    for root in path.resolve().parents:
        if _is_dataset(root) and path.resolve().is_relative_to(root / "definitions"):
            return _in_dataset(root, path)
    if path.is_dir():
        return list(_in_folder(path))
    return {".py": [_in_python(path)], ".json": [_beside_workloads(path)]}.get(path.suffix, [])


def read_problems(path: Path) -> list[Problem]:
    """Raises ValueError if there is none, or if the only one cannot be read."""
    found = _found_at(path)
    if not found:
        raise ValueError(
            f"'{path}' holds no problem; give a Python file with Model and get_inputs(), a folder "
            "with definition.json and workload.jsonl, or a folder of those"
        )
    problems: list[Problem] = []
    for file, format, read in found:
        try:
            problems.append(read())
        except ValueError as error:
            if len(found) == 1:
                raise
            name = file.parent.name if file.name == "definition.json" else file.stem
            fields = kernelbench.fields_of(file) if file.suffix == ".py" else {"format": format}
            problems.append(UnreadableProblem(name, [file], fields, str(error)))
    counts = Counter(problem.name for problem in problems)
    for problem in problems:
        if counts[problem.name] > 1:
            place = problem.files[0].relative_to(path).with_suffix("")
            problem.name = str(place.parent if place.name == "definition" else place)
    return problems


def problem_from(given: object) -> Problem:
    """A path, the text of a KernelBench problem, or a definition with its "workloads"."""
    if isinstance(given, Mapping):
        with reading("the definition"):
            workloads: Sequence[Any] = list(given["workloads"])
        is_trace = any(isinstance(line, Mapping) and "workload" in line for line in workloads)
        return DefinitionProblem(FLASHINFER if is_trace else SOL, given, workloads, [])
    if isinstance(given, str) and "\n" in given:
        return KernelBenchProblem("problem", given)
    if not isinstance(given, str | Path):
        raise ValueError(f"{given!r} is no problem; give a path, source text or a definition")
    problem, *others = read_problems(Path(given))
    if others:
        raise ValueError(f"'{given}' holds {1 + len(others)} problems; give one of them")
    return problem

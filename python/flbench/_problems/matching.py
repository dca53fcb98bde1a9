# SPDX-License-Identifier: Apache-2.0
"""Which solution is for which problem."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from flbench._problems import kernelbench
from flbench._problems.definition import DefinitionProblem
from flbench._problems.discovery import files_under
from flbench._problems.problem import Problem
from flbench._problems.solution import Solution, read_solution

_GENERATED = re.compile(r"level_?(?P<level>\d+)_problem_?(?P<id>\d+)")
_NUMBERED = re.compile(r"(?:problem_?)?(\d+)(?:_sample_\d+.*)?")
_RESERVED = ("stock", "baseline")


@dataclass
class Matches:
    by_problem: dict[str, list[Solution]]
    strays: list[Path] = field(default_factory=list)
    """Files that look like solutions, and are for none of the problems."""


def _may_be_solution(file: Path) -> bool:
    """A folder of solutions also collects results and settings."""
    if file.suffix == ".json":
        with suppress(ValueError, OSError, RecursionError):
            fields = json.loads(file.read_bytes())
            return isinstance(fields, dict) and not {"spec", "sources"}.isdisjoint(fields)
    return True


def _closeness(problem: Problem, solution: Solution, place: Path) -> int:
    """0 if the solution is not named for the problem. `place` is its path within its folder."""
    fields = problem.fields
    if generated := _GENERATED.search(place.stem):
        level = int(generated["level"])
        return int(fields.get("id") == int(generated["id"]) and fields.get("level", level) == level)
    levels = [int(m[1]) for part in place.parts if (m := re.fullmatch(r"level_?(\d+)", part))]
    if levels and fields.get("level", levels[-1]) != levels[-1]:
        return 0
    own = problem.files[0].absolute()
    names = {own.parent.name if own.name == "definition.json" else own.stem, problem.name}
    if isinstance(problem, DefinitionProblem):
        names.add(problem.definition["name"])
    is_beside = solution.file is not None and solution.file.absolute().parent == own.parent
    is_beside &= own.name == "definition.json"
    if solution.definition and solution.definition not in names:
        return int(is_beside)  # SOL-ExecBench does not read that name
    parts = (*place.parent.parts, place.stem)
    lengths = [
        1 + len(name)
        for name in names
        for part in parts
        if part.startswith(name) and not part[len(name) : len(name) + 1].isalnum()
    ]
    numbers = (_NUMBERED.fullmatch(part) for part in parts)
    lengths += [1 for number in numbers if number and int(number[1]) == fields.get("id")]
    return 1000 * is_beside + max(lengths, default=2 * bool(solution.definition))


def _has_entry(problem: Problem, solution: Solution) -> bool:
    entry = "ModelNew" if problem.fields["format"] == kernelbench.FORMAT else "def run("
    return solution.file is not None and (
        solution.file.suffix == ".json" or any(entry in text for text in solution.sources.values())
    )


def _in_folder(folder: Path, problems: Sequence[Problem], matches: Matches) -> None:
    own_files = {file.resolve(): problem for problem in problems for file in problem.files}
    files = list(filter(_may_be_solution, files_under(folder, ".py", ".json")))
    # A solution.json has its sources, of which the files beside it are copies.
    packaged = {
        file.parent for file in files if file.name.startswith("solution") and file.suffix == ".json"
    }
    files = [file for file in files if file.suffix == ".json" or file.parent not in packaged]
    # A set that is given as its own solutions is judged against itself.
    files = [file for file in files if file.resolve() not in own_files] or files
    for file in files:
        solution = read_solution(file)
        place = Path(folder.absolute().name, file.relative_to(folder))
        closeness = [_closeness(problem, solution, place) for problem in problems]
        best = own_files.get(file.resolve()) or problems[closeness.index(max(closeness))]
        is_named = max(closeness) > 0 and file.stem != "reference"
        is_helper = not _has_entry(best, solution) and not (
            is_named and _closeness(best, solution, Path(file.name)) % 1000
        )
        names_another = solution.definition or re.match(r"\d+_|level_?\d+_problem", file.stem)
        if is_helper or file.stem == "reference":
            matches.strays += [file] if names_another else []
        elif is_named or (len(problems) == 1 and not names_another):
            matches.by_problem[best.name].append(solution)
        else:
            matches.strays.append(file)


def _uniquely_named(solutions: Sequence[Solution]) -> Iterator[Solution]:
    def names(solution: Solution) -> tuple[str, ...]:
        assert solution.file is not None
        place = solution.file.absolute()
        entry = f":{solution.entry}" if solution.entry and place.suffix == ".py" else ""
        longer = (place.name, f"{place.parent.name}/{place.stem}", place)
        return solution.name, *(f"{name}{entry}" for name in longer)

    counts = Counter(name for solution in solutions for name in set(names(solution)))
    for solution in solutions:
        free = [name for name in names(solution) if counts[name] == 1 and name not in _RESERVED]
        if not free:
            raise ValueError(f"the solution '{solution.file}' is given twice; give it once")
        yield replace(solution, name=free[0])


def match_solutions(arguments: Sequence[str], problems: Sequence[Problem]) -> Matches:
    """Each argument is a folder, a file, or FILE.py:ENTRY. Raises ValueError."""
    matches = Matches({problem.name: [] for problem in problems})
    for argument in arguments:
        text, mark, entry = argument.rpartition(".py:")
        path, entry = (Path(f"{text}.py"), entry) if mark else (Path(argument), "")
        if path.is_dir():
            _in_folder(path, problems, matches)
            continue
        if not path.is_file():
            raise ValueError(f"there is no solution '{path}'; check the path")
        if path.suffix not in (".py", ".json"):
            raise ValueError(f"cannot use '{path}' as a solution; give a .py or a .json file")
        solution = read_solution(path, entry)
        closeness = [_closeness(problem, solution, path.absolute()) for problem in problems]
        if len(problems) > 1 and max(closeness) == 0:
            raise ValueError(
                f"'{path}' names none of the problems; give --problem the one it is for"
            )
        matches.by_problem[problems[closeness.index(max(closeness))].name].append(solution)
    if arguments and not any(matches.by_problem.values()):
        raise ValueError(
            f"'{arguments[0]}' has no solution to any of the problems; name each file or its "
            "folder after its problem, or as KernelBench does"
        )
    for name, solutions in matches.by_problem.items():
        matches.by_problem[name] = list(_uniquely_named(solutions))
    return matches

# SPDX-License-Identifier: Apache-2.0
"""Which files are problems, and which solution goes with which."""

import json

import pytest

from flbench._problems.discovery import read_problems
from flbench._problems.matching import match_solutions
from problem_sets import RELU, RETURNS, SCALED, model_new, solution_json, workload, write_files

NEW = model_new("return x.relu()")
LEVELS = {
    "set/level1/2_ReLU.py": RELU,
    "set/level1/2_ReLU_Twice.py": RELU,
    "set/level1/10_Tanh.py": RELU,
    "set/level2/10_Tanh.py": RELU,
    "set/level2/tools.py": "x = 1",
}


def matched(problem_path, *solution_paths):
    matches = match_solutions([str(p) for p in solution_paths], read_problems(problem_path))
    return {name: [s.name for s in found] for name, found in matches.by_problem.items() if found}


def test_problems_are_in_order_and_have_distinct_names(tmp_path):
    problems = read_problems(write_files(tmp_path, LEVELS) / "set")
    assert [p.name for p in problems] == [
        "2_ReLU",
        "2_ReLU_Twice",
        "level1/10_Tanh",
        "level2/10_Tanh",
    ]


@pytest.mark.parametrize(
    ("file", "problem"),
    [
        ("level_2_problem_10_sample_3_kernel.py", "level2/10_Tanh"),
        ("2_ReLU.py", "2_ReLU"),
        ("2_ReLU_v2.py", "2_ReLU"),
        ("2_ReLU_Twice_v2.py", "2_ReLU_Twice"),
        ("2_ReLU_Twice/attempt.py", "2_ReLU_Twice"),
        ("level2/10_Tanh.py", "level2/10_Tanh"),
        ("level1/10.py", "level1/10_Tanh"),
    ],
)
def test_a_solution_is_named_for_its_problem(tmp_path, file, problem):
    others = {"out/2_ReLU/utils.py": "x = 1", "out/eval_results.json": {}, "out/100_Other.py": NEW}
    write_files(tmp_path, LEVELS | others | {f"out/{file}": NEW})
    assert matched(tmp_path / "set", tmp_path / "out") == {problem: [(tmp_path / file).stem]}


def test_a_solution_with_no_code_still_counts(tmp_path):
    write_files(tmp_path, LEVELS | {"out/2_ReLU.py": "I cannot help with that."})
    assert matched(tmp_path / "set", tmp_path / "out") == {"2_ReLU": ["2_ReLU"]}


def test_one_problem_takes_solutions_of_any_name(tmp_path):
    files = {"out/a.py": NEW, "out/x/a.py": NEW, "out/stock.py": NEW, "out/3_Other.py": NEW}
    write_files(tmp_path, LEVELS | files)
    found = matched(tmp_path / "set/level1/2_ReLU.py", tmp_path / "out")
    assert found == {"2_ReLU": ["out/a", "stock.py", "x/a"]}


def test_a_set_can_be_its_own_solutions(tmp_path):
    level = write_files(tmp_path, LEVELS) / "set/level1"
    assert matched(level, level) == {name: [name] for name in ("2_ReLU", "2_ReLU_Twice", "10_Tanh")}


def test_folders_with_a_definition_and_its_solutions(tmp_path):
    for folder in ("cuda/add", "triton/add"):
        files = {"definition.json": SCALED, "workload.jsonl": [workload(3)], "kernel.py": RETURNS}
        files |= {"solution_1.json": solution_json(RETURNS, folder), "reference.py": RETURNS}
        write_files(tmp_path / folder, files)
    assert matched(tmp_path, tmp_path) == {"cuda/add": ["cuda/add"], "triton/add": ["triton/add"]}


def test_a_solution_beside_a_definition_of_another_name(tmp_path):
    files = {"definition.json": SCALED, "workload.jsonl": [workload(3)]}
    write_files(tmp_path / "a", files | {"solution.json": solution_json(RETURNS, "mine", "add")})
    write_files(tmp_path / "b", files)
    assert matched(tmp_path, tmp_path) == {"a": ["mine"]}


def test_a_flashinfer_dataset(tmp_path):
    files = {
        "definitions/add/scaled_add.json": SCALED,
        "definitions/add/broken.json": "{",
        "workloads/add/scaled_add.jsonl": [{"definition": "scaled_add", "workload": workload(3)}],
        "solutions/a/one.json": solution_json(RETURNS, "one", language="python"),
        "solutions/a/other.json": solution_json(RETURNS, "other", "gemm", language="python"),
    }
    write_files(tmp_path, files)
    assert [problem.name for problem in read_problems(tmp_path)] == ["broken", "scaled_add"]
    for path in (tmp_path, tmp_path / "definitions/add/scaled_add.json"):
        assert matched(path, tmp_path / "solutions") == {"scaled_add": ["one"]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\r\n", "\r", "\n\n"])
def test_files_as_editors_save_them(tmp_path, encoding, end):
    lines = end.join(json.dumps(workload(rows)) for rows in (3, 4))
    files = {"definition.json": json.dumps(SCALED), "workload.jsonl": lines}
    write_files(tmp_path, {name: text.encode(encoding) for name, text in files.items()})
    assert len(read_problems(tmp_path)[0].cases({})) == 2


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "holds no problem"),
        ({"definition.json": SCALED}, "workload.jsonl': No such file"),
        ({"definition.json": SCALED, "workload.jsonl": ""}, "there is no workload"),
        ({"definition.json": SCALED, "workload.jsonl": "{}\n{"}, "workload.jsonl:2"),
        ({"definition.json": SCALED, "workload.jsonl": [{"axes": {}}]}, "'rows' has no value"),
        ({"definition.json": {"name": "x"}, "workload.jsonl": ""}, "lacks the field 'axes'"),
        ({"definition.json": SCALED | {"name": ""}, "workload.jsonl": ""}, "'' is no name"),
        (
            {
                "definition.json": SCALED | {"axes": {"n": {"type": "const", "value": "n/a"}}},
                "workload.jsonl": "",
            },
            "definition.json': the axis 'n' is 'n/a'",
        ),
        ({"a.py": RELU + "def ("}, "invalid syntax"),
    ],
)
def test_a_problem_that_cannot_be_read(tmp_path, files, words):
    with pytest.raises(ValueError, match=words):
        read_problems(write_files(tmp_path, files))

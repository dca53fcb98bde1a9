# SPDX-License-Identifier: Apache-2.0
"""`flbench run --problem`, and verify and profile."""

import json
import shlex

import pytest

from helpers import QUICK, assert_refused, execute, flbench, measure
from problem_sets import (
    BLOCK,
    RELU,
    RETURNS,
    SCALED,
    model_new,
    solution_json,
    workload,
    write_files,
)

SET = ("--problem", "level1", "--solutions", "out", "--platform", "cpu")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "out/level_1_problem_{}_sample_{}_kernel.py".format
    return write_files(
        tmp_path,
        {
            "level1/1_ReLU.py": RELU,
            "level1/2_Block.py": BLOCK,
            "level1/3_Broken.py": RELU.replace("torch.relu(x)", "x.missing()"),
            "level1/4_Unsolved.py": RELU,
            name(1, 0): model_new("return x.clamp(min=0)"),
            name(1, 1): model_new("torch.relu = torch.clone; return x.clone()"),
            name(1, 2): model_new("print('last words', flush=True); import os; os.abort()"),
            name(2, 0): model_new("return super().forward(x) * 1.1"),
            name(3, 0): model_new("return x"),
            "add/definition.json": SCALED,
            "add/workload.jsonl": [workload(3), workload(5)],
            "add/solution.json": solution_json(RETURNS),
        },
    )


def outcomes(run):
    return {
        (r["problem"]["id"], r.get("sample", "stock")): (r["status"], r.get("cause"))
        for r in run["results"]
    }


EXPECTED = {
    (1, 0): ("ok", None),
    (1, 1): ("invalid", "trick"),
    (1, 2): ("failed", "crash"),
    (1, "stock"): ("ok", None),
    (2, 0): ("wrong", "values"),
    (2, "stock"): ("ok", None),
    (3, 0): ("skipped", "reference"),
    (3, "stock"): ("failed", "reference"),
    (4, "stock"): ("skipped", "no_solution"),
}


@pytest.mark.alone
def test_a_whole_set(files):
    outputs = ("--json", "out/run.json", "--eval-results", "out/eval_results.json")
    done = flbench(
        "run", *SET, "--rounds", "2", "--budget", "0.02", "--param", "batch_size=4", *outputs
    )
    assert done.returncode == 1, done.stderr
    assert "fast_" in done.stdout
    run = json.loads((files / "out/run.json").read_text())
    assert outcomes(run) == EXPECTED
    good, _, crash, stock, wrong, *_ = run["results"]
    assert (len(good["samples_us"]), len(stock["samples_us"])) == (2, 2)
    assert good["params"] == {"batch_size": "4"}
    assert "last words" in crash["log"]
    exported = json.loads((files / "out/eval_results.json").read_text())
    assert [entry["correctness"] for entry in exported["1"]] == [True, False, False]
    replayed = execute(*shlex.split(wrong["replay"]), "--json", "-")
    assert [r["reason"] for r in json.loads(replayed.stdout)["results"]] == [wrong["reason"]]


def test_a_set_is_sharded_under_a_launcher(files):
    launchers = (
        {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0"},
        {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0"},
    )
    for env in launchers:
        assert flbench("verify", *SET, "--json", "run.json", env=env).returncode == 1
    shards = sorted(files.glob("run.shard-*.json"))
    assert flbench("merge", *shards, "-o", "run.json").returncode == 0
    assert outcomes(json.loads((files / "run.json").read_text())) == EXPECTED


def test_resuming_notices_an_edited_solution(files):
    words = ("verify", "1_ReLU", *SET, "--json", "run.json", "--resume")
    assert flbench(*words).returncode == 1
    (files / "out/level_1_problem_1_sample_0_kernel.py").write_text(model_new("return x"))
    done = flbench(*words)
    assert done.returncode == 2
    assert "sample_0_kernel.py' has changed" in done.stderr


@pytest.mark.alone
def test_a_definition_with_traces(files, platform):
    words = ("--problem", "add", "--kernel", "add/solution.json", "--platform", platform)
    run = measure(*words, *QUICK, "--traces", "traces.jsonl")
    assert [r["variant"] for r in run["results"]] == ["mine", "stock"] * 2
    traces = [json.loads(line) for line in (files / "traces.jsonl").read_text().splitlines()]
    assert [trace["workload"] for trace in traces] == [workload(3), workload(5)]
    assert {trace["evaluation"]["status"] for trace in traces} == {"PASSED"}


def test_the_profilers_command_runs_the_solution(files):
    (files / "mine.py").write_text(model_new("print('called'); return x.relu()"))
    words = ("--problem", "level1/1_ReLU.py", "--kernel", "mine.py", "--platform", "cpu")
    (line,) = flbench("profile", *words, "--print-command").stdout.splitlines()
    words = shlex.split(line)
    done = execute(*words[words.index("flbench._judge.worker") - 3 :])
    assert done.returncode == 0, done.stderr
    assert "called" in done.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--problem", "level9"), "there is no problem 'level9'"),
        (("--problem", "level1", "--solutions", "add"), "no solution to any"),
        ((*SET, "--param", "rows=3"), "no problem has a parameter 'rows'"),
        ((*SET, "--traces", "t.jsonl"), "--traces needs problems in the format"),
        (("--problem", "add", "--solutions", "add", "--json", "add/solution.json"), "an input"),
        (("--problem", "level1/3_Broken.py"), "AttributeError"),
        (("--solutions", "out"), "--problem"),
    ],
)
def test_bad_input(files, words, cause):
    before = (files / "add/solution.json").read_text()
    assert_refused(flbench("verify", *words), cause)
    assert (files / "add/solution.json").read_text() == before

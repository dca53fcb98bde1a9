# SPDX-License-Identifier: Apache-2.0
"""The fixture `bench`, in pytest sessions of their own."""

import json
import sys
from pathlib import Path

import pytest

from helpers import PREFIX, execute, flbench

WITH_PYTEST = {"PYTHONPATH": f"{PREFIX / 'python'}:{Path(pytest.__file__).parents[1]}"}
TESTS = """
import pathlib, time, pytest, torch

QUICK = {"reference": torch.neg, "budget": 0, "timer": "wall"}

@pytest.fixture(autouse=True)
def noted(request):
    start = time.time()
    yield
    with open("spans", "a") as spans:
        print(start, time.time(), int("bench" in request.fixturenames), file=spans)

@pytest.mark.parametrize("shape", [(4, 8), (8, 8)])
@pytest.mark.parametrize("scale", [1, object()])
def test_negation(bench, shape, scale):
    bench({"mine": lambda x: -x, "stock": torch.neg}, torch.randn(shape), **QUICK)

def test_wrong(bench):
    bench({"mine": torch.abs}, torch.randn(8), **QUICK)

def test_declines(bench):
    def mine(x):
        raise NotImplementedError("only bf16")
    bench({"mine": mine}, torch.randn(8), **QUICK)

@pytest.mark.parametrize("turn", range(3))
def test_other(turn):
    time.sleep(0.1)

def test_twice(bench):
    for _ in range(2):
        bench({"mine": torch.neg}, torch.randn(8), **QUICK)

class TestSameName:
    def test_twice(self, bench):
        bench({"mine": torch.neg}, torch.randn(8), **QUICK)
"""


@pytest.fixture
def session(tmp_path, save):
    save(TESTS, "test_kernels.py")

    def run(*flags, to="run.json"):
        words = ("-m", "pytest", "-p", "flbench.pytest_plugin", "--flbench-json", to, *flags)
        return execute(
            sys.executable, *words, cwd=tmp_path, env={"TMPDIR": str(tmp_path)} | WITH_PYTEST
        )

    return run


@pytest.mark.alone
def test_a_session_under_xdist_is_one_run_file_and_times_one_test_at_a_time(session, tmp_path):
    done = session("-n", "2")
    assert "2 failed, 9 passed" in done.stdout, done.stdout
    assert "wrong: wrong 8 f32 forward (wall), mine: " in done.stdout
    assert "mine was verified on no case, and so fails: declined: only bf16" in done.stdout
    assert "negation 4x8 f32 forward scale=1 (wall)" in done.stdout.partition("= flbench =")[2]

    run = json.loads((path := tmp_path / "run.json").read_text())
    assert (run["complete"], len(run["results"])) == (True, 13)
    twice = [r["params"] for r in run["results"] if r["benchmark"] == "twice"]
    assert {(params.get("call"), params.get("test")) for params in twice} == {
        (None, "test_kernels.py::TestSameName::test_twice"),
        (None, "test_kernels.py::test_twice"),
        ("2", None),
    }
    assert "0x" not in json.dumps([result["params"] for result in run["results"]])
    comparison = json.loads(flbench("compare-runs", path, path, "--format", "json").stdout)
    assert len(comparison["cases"]) == 13

    spans = sorted(tuple(map(float, line.split())) for line in (tmp_path / "spans").open())
    for index, (_, end, is_timed) in enumerate(spans):
        beside = [later for later in spans[index + 1 :] if later[0] < end]
        assert not (beside and is_timed)
        assert not any(later[2] for later in beside)
    assert list(tmp_path.glob("flbench-*")) == []


@pytest.mark.alone
def test_a_session_that_only_verifies_and_stops_early(session, tmp_path):
    assert "1 failed, 4 passed" in session("--flbench-verify-only", "-x").stdout
    run = json.loads((tmp_path / "run.json").read_text())
    assert run["complete"] is False
    assert [result["status"] for result in run["results"]] == ["ok"] * 8 + ["wrong"]
    for result in run["results"]:
        assert (result["timer"], result.get("samples_us", [])) == ("none", [])
        assert "time.median_us" not in result.get("metrics", {})


def test_a_run_file_that_cannot_be_written_is_an_error(session, save):
    kept = save("precious", "run.json")
    done = session("-k", "other")
    assert (done.returncode, "no test has called `bench`" in done.stdout) == (4, True)
    assert kept.read_text() == "precious"
    done = session(to="test_kernels.py")
    assert (done.returncode, "name a .json file" in done.stderr) == (4, True)

# SPDX-License-Identifier: Apache-2.0
"""The summary of a problem set and its exports, through `flbench merge`."""

import json

import pytest

from helpers import assert_refused, flbench, result, run_file
from problem_runs import SMALL_SET, solution, stock

WORKLOAD = {"uuid": "w", "axes": {"n": 4}, "inputs": {"x": {"type": "random"}}}
UNSOLVED = stock("5_e", status="skipped", cause="no_solution")


@pytest.fixture
def summary(save, tmp_path):
    """The lines that merge prints, with single spaces."""

    def run(*runs):
        done = flbench("merge", *map(save, runs), "-o", tmp_path / "merged.json")
        assert done.returncode == 0, done.stderr
        return [" ".join(line.split()) for line in done.stdout.splitlines() if line]

    return run


@pytest.fixture
def export(save):
    def run(results, flag, *flags):
        done = flbench("merge", save(run_file(*results, date="2026-01-02")), flag, "-", *flags)
        assert done.returncode == 0, done.stderr
        if flag == "--traces":
            return [json.loads(line) for line in done.stdout.splitlines()]
        return json.loads(done.stdout)

    return run


def test_fast_p_is_over_all_problems(summary):
    assert summary(run_file(*SMALL_SET, UNSOLVED)) == [
        "5 problems, 6 solutions: 3 ok, 1 failed (compile), 1 skipped (reference), "
        "1 wrong (values).",
        "The set's own tolerance passes 1 solution that flbench rejects, and rejects 1 that "
        "flbench passes.",
        "p 0 0.5 0.8 1 1.5 2",
        "fast_p, mean 33.3% 33.3% 26.7% 6.7% 6.7% 6.7%",
        "fast_p, best of 3 40.0% 40.0% 40.0% 20.0% 20.0% 20.0%",
        "1 problem has no solution, and counts as unsolved.",
        "1 problem's reference failed, so it counts as unsolved.",
    ]
    assert summary(run_file(result(5))) == []
    alone = run_file(stock("1_a"), stock("2_b", status="failed"))
    assert summary(alone) == ["2 problems, no solutions: stock is ok on 1 of 2."]


def test_a_solution_needs_every_case(summary):
    small, large = {"params": {"n": "1"}}, {"params": {"n": "2"}}
    first = [
        stock("p", **small),
        solution("p", "good", 2, **small),
        solution("p", "partly", 50, **small),
        solution("p", "late", 60, **small),
    ]
    second = [solution("p", "good", 8, **large), solution("p", "partly", status="wrong", **large)]
    assert summary(run_file(*first, shard="0/2"), run_file(*second, shard="1/2")) == [
        "p, 3 solutions: 1 ok, 1 unfinished, 1 wrong (values). "
        "good has a speedup of 4.00x over stock (geometric mean of 2 cases)."
    ]
    assert "only the cases of shard 0/2" in summary(run_file(*first, shard="0/2"))[-1]


def test_missing_speedups_count_only_as_correct(summary):
    disturbed = solution("1_a", "s", disturbed_rounds=[0, 1, 2])
    lines = summary(run_file(disturbed, solution("2_b", "s", 3)) | {"complete": False})
    assert lines[2] == "fast_p 100.0% 50.0% 50.0% 50.0% 50.0% 50.0%"
    assert lines[3].startswith("1 correct solution has no speedup")
    assert "unfinished" in lines[4]
    verified = [solution(name, "s", timer="none") for name in ("1_a", "2_b")]
    assert summary(run_file(*verified))[1:] == ["p 0", "fast_p 100.0%"]


def test_timers_and_devices_stay_apart(summary, export):
    timed = [
        solution("1_a", "s", 2),
        solution("1_a", "s", 5, timer="kernel"),
        solution("1_a", "cheat", 9),
        solution("1_a", "cheat", timer="kernel", status="invalid"),
    ]
    lines = summary(run_file(*timed), run_file(solution("1_a", "s", 3), device="Card B"))
    both = "2 solutions: 1 ok, 1 invalid (trick)"
    assert lines == [
        f"1_a on Card A (timer cold), {both}. s has a speedup of 2.00x over stock.",
        f"1_a on Card A (timer kernel), {both}. s has a speedup of 5.00x over stock.",
        "1_a on Card B (timer cold), 1 solution: 1 ok. s has a speedup of 3.00x over stock.",
    ]
    for flags, milliseconds in (((), 0.3), (("--timer", "kernel"), 0.12)):
        entries = export(timed, "--eval-results", *flags)["1"]
        assert [entry["runtime"] for entry in entries] == pytest.approx([milliseconds, -1])


def test_kernelbench_files_give_our_verdicts_and_speedups(export):
    evaluated = export([*SMALL_SET, UNSOLVED], "--eval-results")
    baseline = export([*SMALL_SET, UNSOLVED], "--baseline-times")["level1"]
    assert {
        number: [(e["sample_id"], e["compiled"], e["correctness"]) for e in entries]
        for number, entries in evaluated.items()
    } == {
        "1": [(1, True, True), (0, True, True), (2, True, False)],
        "2": [(0, True, True)],
        "3": [(0, False, False)],
        "4": [(0, False, False)],
    }
    assert evaluated["1"][2]["metadata"]["correctness_issue"] == "off by 1%"
    assert [times["mean"] for times in baseline.values()] == pytest.approx([0.6, 0.6, 0.6, 0, 0])
    assert baseline["1_a.py"]["mean"] / evaluated["1"][1]["runtime"] == pytest.approx(3)


@pytest.mark.parametrize("name", ["sol-execbench", "flashinfer-bench"])
def test_traces_follow_each_sets_rules(export, name):
    is_sol = name == "sol-execbench"
    expected = {
        ("wrong", "values"): "INCORRECT_NUMERICAL",
        ("wrong", "shape"): "INCORRECT_SHAPE",
        ("wrong", "dtype"): "INCORRECT_DTYPE",
        ("failed", "compile"): "COMPILE_ERROR",
        ("failed", "timeout"): "TIMEOUT",
        ("failed", "crash"): "RUNTIME_ERROR",
        ("invalid", "trick"): "REWARD_HACK" if is_sol else "RUNTIME_ERROR",
        ("skipped", "reference"): "INVALID_REFERENCE" if is_sol else None,
        ("skipped", "unsupported"): None,
    }
    of = {"problem": {"format": name, "workload": WORKLOAD}}
    nan = {"passes": False, "reason": "it has NaN"}
    faulty = [solution("p", c, status=s, cause=c, set_verdict=nan, **of) for s, c in expected]
    good, numerical, *others = export(
        [stock("p", **of), solution("p", "good", 4, passes=True, **of), *faulty], "--traces"
    )
    assert (good["definition"], good["solution"], good["workload"]) == ("p", "good", WORKLOAD)
    assert good["evaluation"]["status"] == "PASSED"
    assert good["evaluation"]["timestamp"] == "2026-01-02"
    assert good["evaluation"]["correctness"]["max_absolute_error"] == 0.25
    assert good["evaluation"]["performance"] == pytest.approx(
        {"latency_ms": 0.15, "reference_latency_ms": 0.6, "speedup_factor": 4}
    )
    assert {t["solution"]: t["evaluation"]["status"] for t in (numerical, *others)} == {
        cause: status for (_, cause), status in expected.items() if status
    }
    errors = numerical["evaluation"]["correctness"]
    assert errors["has_nan"] if is_sol else errors["max_absolute_error"] == "NaN"
    assert all(t["evaluation"]["performance"] is None for t in (numerical, *others))
    assert all(t["evaluation"]["correctness"] is None for t in others)


def test_one_level_is_exported_at_a_time(save, export):
    other = {"format": "kernelbench", "file": "1_z.py", "level": 2, "id": 1}
    results = [*SMALL_SET, solution("1_z", "s", 2, problem=other)]
    assert_refused(flbench("merge", save(run_file(*results)), "--eval-results", "-"), "--level")
    assert [len(e) for e in export(results, "--eval-results", "--level", "2").values()] == [1]
    unplaced = [stock("7_g", problem={"format": "kernelbench", "file": "7_g.py"})]
    assert_refused(flbench("merge", save(run_file(*unplaced)), "--baseline-times", "-"), "--level")
    assert list(export(unplaced, "--baseline-times", "--level", "3")["level3"]) == ["7_g.py"]


def test_a_refused_export_writes_nothing(save, tmp_path):
    run, out = save(run_file(*SMALL_SET)), tmp_path / "out.json"
    elsewhere = save(run_file(*SMALL_SET, device="Card B"))
    for arguments, words in (
        ((run, "-o", out, "--traces", "-"), "sol-execbench"),
        ((save(run_file(result(1))), "--eval-results", out), "kernelbench"),
        ((run, "--eval-results", run), "also an input"),
        ((run, "--eval-results", out, "--baseline-times", out), "two outputs"),
        ((run, elsewhere, "--eval-results", out), "one device"),
        ((run, "--eval-results", out, "--timer", "graph"), "cold"),
        ((run, "-o", out, "--level", "1"), "--eval-results"),
        ((save(run_file(solution("mine", "s", 2))), "--eval-results", out), "by number"),
        ((save(run_file(stock("1_a", timer="none"))), "--baseline-times", out), "needs times"),
    ):
        assert_refused(flbench("merge", *arguments), words)
        assert not out.exists()
    assert len(json.loads(run.read_text())["results"]) == len(SMALL_SET)


@pytest.mark.parametrize("odd", [None, -1, 1e308, "\x1b[2J", [[]], {"passes": 1}], ids=repr)
def test_fields_of_the_wrong_type_are_ignored_or_refused(save, odd):
    names = ("cause", "sample", "set_verdict", "log", "launches")
    results = [
        solution(f"{i}_p", "s", status="wrong", problem=problem, **dict.fromkeys(names, odd))
        for i, problem in enumerate(
            [odd, dict.fromkeys(("format", "workload"), odd)]
            + [
                dict.fromkeys(("file", "level", "id", "workload"), odd) | {"format": name}
                for name in ("kernelbench", "sol-execbench")
            ]
        )
    ]
    path = save(run_file(*results) | {"outstanding": odd})
    assert flbench("report", path, "-o", "-").returncode == 0
    merged = flbench("merge", path)
    assert merged.returncode == 0
    assert "wrong" in merged.stderr
    assert "\x1b" not in merged.stderr
    for flag in ("--eval-results", "--baseline-times", "--traces"):
        done = flbench("merge", path, flag, "-")
        if done.returncode != 0:
            assert_refused(done, "2_p" if flag != "--traces" else "3_p")

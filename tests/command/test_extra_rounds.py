# SPDX-License-Identifier: Apache-2.0
"""Rounds that `run` and `ab` add on their own, against a worker whose times are scripted."""

import json
import shutil
import sys

import pytest

from helpers import PREFIX, assert_refused, execute, flbench

# Each benchmark's name maps to its times in turn; a negative one is a disturbed round.
WORKER = """#!{python}
import json, pathlib, socket
log = pathlib.Path(__file__).with_name("log")
times = {times}
stream = socket.socket(fileno=3).makefile("rw")
for request in map(json.loads, stream):
    if request["task"] == "start":
        budget = request["settings"]["budget_seconds"]
        reply = {{"environment": {{"platform": "cpu", "device": "scripted"}}}}
    elif request["task"] == "plan":
        case = {{"params": {{}}, "timer": "cold", "variants": ["optimized"]}}
        reply = {{"cases": [case | {{"benchmark": name}} for name in times]}}
    else:
        name = request["benchmark"]
        with log.open("a+") as file:
            file.seek(0)
            us = times[name][file.read().split().count(name) % len(times[name])]
            print(name, budget, file=file)
        result = {{"variant": "optimized", "status": "ok", "samples_us": [[abs(us)] * 5]}}
        result |= {{"benchmark": name, "timer": "cold", "disturbed_rounds": [0] * (us < 0)}}
        reply = {{"results": [result], "metric_info": {{}}}}
    print(json.dumps(reply), file=stream, flush=True)
"""
QUIET, NOISY = [100, 100.2, 99.8], [100, 130, 80]


def tree(folder, **times):
    shutil.copytree(PREFIX / "share", folder / "share")
    for part in ("bin", "libexec"):
        (folder / part).mkdir()
    shutil.copy(PREFIX / "bin/flbench", folder / "bin")
    worker = folder / "libexec/flbench-worker"
    worker.write_text(WORKER.format(python=sys.executable, times=times))
    worker.chmod(0o755)
    return folder


def run(folder, *flags):
    done = execute(folder / "bin/flbench", "run", "--json", folder / "run.json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "run.json").read_text())


def rounds(run):
    return {result["benchmark"]: len(result["samples_us"]) for result in run["results"]}


def test_only_cases_whose_rounds_disagree_get_more(tmp_path):
    folder = tree(tmp_path, a=QUIET, b=QUIET, c=QUIET, mild=[100, 105, 95], noisy=NOISY)
    first = run(folder)
    assert rounds(first) == {"a": 3, "b": 3, "c": 3, "mild": 5, "noisy": 24}
    assert first["complete"]
    log = (folder / "libexec/log").read_text().splitlines()
    assert [line for line in log if "mild" in line] == ["mild 0.2"] * 3 + ["mild 0.025"] * 2
    assert run(folder, "--resume")["results"] == first["results"]


@pytest.mark.parametrize(
    ("flags", "count"),
    [(["--rounds", 3], 3), (["--extra-time", 0], 3), (["--rounds", 4, "--extra-time", 600], 24)],
)
def test_flags_bound_them(tmp_path, flags, count):
    assert rounds(run(tree(tmp_path, noisy=NOISY), *flags)) == {"noisy": count}


def test_disturbed_rounds_are_made_up_for(tmp_path):
    (result,) = run(tree(tmp_path, a=[-900, -900, -900, 100, 100, 100]))["results"]
    assert (result["disturbed_rounds"], len(result["samples_us"])) == ([0, 1, 2], 6)
    assert (result["metrics"]["time.median_us"], "warnings" in result) == (100, False)


def test_ab_measures_a_suspect_until_it_has_a_verdict(tmp_path):
    wavering = [100, 112, 89]
    before = tree(tmp_path / "a", same=QUIET, suspect=wavering)
    after = tree(tmp_path / "b", same=QUIET, suspect=[1.1 * us for us in wavering])
    assert flbench("ab", before, after, "--rounds", 6).returncode == 0
    files = ("--json-a", tmp_path / "a.json", "--json-b", tmp_path / "b.json")
    done = flbench("ab", before, after, *files)
    assert done.stdout.splitlines()[-1] == "FAIL: 1 of 2 cases regressed"
    first, second = (rounds(json.loads(path.read_text())) for path in files[1::2])
    assert first == second
    assert first["same"] == 6 < first["suspect"] < 24


def test_a_tree_without_the_chapters_runs_all_but_those(tmp_path):
    folder = tree(tmp_path, quiet=QUIET)
    assert rounds(run(folder)) == {"quiet": 3}
    done = execute(folder / "bin/flbench", "run", "--chapter", 7)
    assert_refused(done, "chapters are not built", "run `make`")

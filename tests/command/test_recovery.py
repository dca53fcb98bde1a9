# SPDX-License-Identifier: Apache-2.0
"""Crashes, hangs, interrupts and resuming."""

import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

from helpers import FLBENCH, QUICK, assert_refused, flbench, measure, plugin

pytestmark = pytest.mark.alone

FAULTY = ("gelu", "--dtype", "f32", "--pass", "forward", *plugin("gallery_faulty"))
FAULTS = {
    "crashes": "Segmentation fault",
    "is_killed": "out of memory",
    "exits": "exited with status 0",
    "throws": "no plan for this shape",
    "exhausts_memory": "ran out of memory",
    "indexes_out_of_range": "",
}


def failures(run):
    return {
        (result["params"]["shape"], result["variant"]): result["reason"]
        for result in run["results"]
        if result["status"] != "ok"
    }


def test_a_fault_costs_one_variant_of_one_case(platform):
    variants = ",".join(["optimized", *FAULTS, "stock"])
    args = ("--platform", platform, "--shape", "13x8,14x8", "--variant", variants)
    run = measure(*FAULTY, *args, "--rounds", 2, "--budget", 0, status=1)
    assert failures(run).keys() == {("13x8", name) for name in FAULTS}
    for name, words in FAULTS.items():
        assert words in failures(run)["13x8", name]
        assert "\n" not in failures(run)["13x8", name]
    rounds = [len(result["samples_us"]) for result in run["results"] if result["status"] == "ok"]
    assert rounds == [2] * (len(FAULTS) + 4)


def test_a_hang_costs_one_variant_of_one_case():
    args = ("--platform", "cpu", "--shape", "13x8,14x8", "--variant", "hangs,stock")
    run = measure(*FAULTY, *args, "--timeout", 5, command="verify", status=1)
    assert failures(run).keys() == {("13x8", "hangs")}
    assert "timed out after 5" in failures(run)["13x8", "hangs"]
    assert len(run["results"]) == 4


def workers_of(parent):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(path.read_text().rpartition(")")[2].split()[1]) == parent:
                found.append(path)
        except OSError:
            continue
    return found


def is_alive(stat):
    try:
        return stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_keeps_its_cases_and_resumes(tmp_path, stop):
    path = tmp_path / "run.json"
    args = (
        "run",
        *FAULTY,
        "--platform",
        "cpu",
        "--variant",
        "hangs",
        "--budget",
        "0",
        "--extra-time",
        "0",
        "--json",
        path,
    )
    command = [FLBENCH, *args, "--shape", "11x8,12x8,13x8"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == b"hanging\n"
        (worker,) = workers_of(process.pid)
        process.send_signal(stop)
        assert process.wait(60) == (-stop if stop == signal.SIGKILL else 128 + stop)
    deadline = time.monotonic() + 60
    while is_alive(worker) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_alive(worker)

    partial = json.loads(path.read_text())
    assert partial["complete"] is False
    assert [result["params"]["shape"] for result in partial["results"]] == ["11x8", "12x8"]

    assert flbench(*args, "--shape", "11x8,12x8,14x8", "--resume").returncode == 0
    other = json.loads(path.read_text())
    assert other["complete"] is False
    assert [case["params"]["shape"] for case in other["outstanding"]] == ["13x8"]

    assert flbench(*args, "--shape", "13x8", "--resume", "--timeout", 2).returncode == 1
    whole = json.loads(path.read_text())
    assert (whole["complete"], "outstanding" in whole) == (True, False)
    assert [len(result["samples_us"]) for result in whole["results"]] == [3, 3, 3, 0]
    for before, after in zip(partial["results"], whole["results"], strict=False):
        assert after["samples_us"][0] == before["samples_us"][0]


def test_a_crash_is_named_at_once_though_a_child_lives():
    args = ("--platform", "cpu", "--shape", "13x8", "--variant", "forks_and_crashes")
    run = measure(*FAULTY, *args, command="verify", status=1, timeout=100)
    assert "Segmentation fault" in failures(run)["13x8", "forks_and_crashes"]


def test_a_kernels_children_end_with_a_killed_run():
    args = ("--platform", "cpu", "--shape", "13x8", "--variant", "forks_and_hangs")
    command = [FLBENCH, "verify", *FAULTY, *args]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == b"hanging\n"
        process.kill()
        assert process.communicate(timeout=60)[1] == b""  # the child holds this pipe too


def test_only_the_kernel_that_leaks_fails(save):
    code = """
import flbench, torch
taken = []
def honest(x):
    if len(taken) > 2:
        raise MemoryError
    return -x
def leaks(x):
    taken.append(1)
    return -x if len(taken) < 9 else honest(x)
variants = {"before": honest, "leaks": leaks, "after": lambda x: honest(x)}
flbench.define_benchmark("b", variants, (torch.randn(64),), reference=torch.neg)
"""
    run = measure("b", "--plugin", save(code, "leak.py"), "--platform", "cpu", *QUICK, status=1)
    assert failures(run).keys() == {("64", "leaks")}
    assert len(run["results"]) == 3


def test_resume_keeps_what_it_does_not_know_and_refuses_another_setting(tmp_path):
    path = tmp_path / "run.json"
    args = ("run", *FAULTY[:5], "--platform", "cpu", *QUICK, "--json", path, "--resume")
    assert flbench(*args, "--shape", "4x4").returncode == 0
    run = json.loads(path.read_text())
    run["owner"] = run["results"][0]["ticket"] = "ours"
    path.write_text(json.dumps(run))

    assert_refused(flbench(*args, "--shape", "5x5", "--seed", 7), "cannot resume", "seed")
    assert json.loads(path.read_text()) == run

    assert flbench(*args, "--shape", "5x5").returncode == 0
    longer = json.loads(path.read_text())
    assert (longer["owner"], longer["results"][:3]) == ("ours", run["results"])
    assert len(longer["results"]) == 6


def test_resume_leaves_a_foreign_file_alone(save):
    kept = save({"benchmarks": []})
    assert_refused(flbench("run", "--json", kept, "--resume"), "flbench-run")
    assert json.loads(kept.read_text()) == {"benchmarks": []}

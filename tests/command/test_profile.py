# SPDX-License-Identifier: Apache-2.0
"""`flbench profile`. The reading of ncu's counters is in unit/ncu_test.cpp."""

import json
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from helpers import SMALL, assert_refused, by_variant, execute, flbench, measure

ON_CPU = ("gelu", "--platform", "cpu", *SMALL, "--variant", "optimized")
RUNS_THE_WORKER = """
while case $1 in --output=*) report=${1#--output=};; */flbench-worker) false;; esac; do shift; done
"$@" && echo timeline > "$report"
"""


@pytest.fixture
def tool(save):
    def write(script):
        path = save("#!/bin/sh\n" + script, "tool")
        path.chmod(0o755)
        return ("--tool", "nsys", "--tool-path", path)

    return write


def test_the_printed_command_needs_no_tool_and_its_worker_runs(tmp_path):
    done = flbench(
        "profile",
        "gelu",
        "--platform",
        "cpu",
        *SMALL,
        "--print-command",
        "--tool-path",
        "/no/ncu",
        cwd=tmp_path,
    )
    baseline, optimized = (shlex.split(line) for line in done.stdout.splitlines())
    assert [json.loads(words[-1])["variant"] for words in (baseline, optimized)] == [
        "baseline",
        "optimized",
    ]
    assert "--clock-control none" in " ".join(optimized)
    worker = optimized[: optimized.index("/no/ncu")] + optimized[-3:]
    assert execute(*worker).returncode == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.alone
def test_the_report_is_kept_and_a_failure_leaves_it(tmp_path, tool):
    folder = tmp_path / "a %p; b"
    assert flbench("profile", *ON_CPU, *tool(RUNS_THE_WORKER), "--out-dir", folder).returncode == 0
    report = folder / "gelu-64x512-f32-forward-optimized.nsys-rep"
    assert report.read_text() == "timeline\n"
    assert json.loads((folder / "gelu-64x512-f32-forward-run.json").read_text())["complete"]

    denied = tool("echo '==ERROR== ERR_NVGPUCTRPERM - The user does not have permission'; exit 1")
    done = flbench("profile", *ON_CPU, *denied, "--out-dir", folder)
    assert done.returncode == 2
    assert "NVreg_RestrictProfilingToAdminUsers" in done.stderr.splitlines()[-1]
    assert report.read_text() == "timeline\n"


def printed_ncu_flags(*args):
    done = flbench("profile", *args, "--platform", "cpu", "--print-command")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_counter_set_replaces_the_full_one(save, encoding, ending):
    lines = ["# mine", "", "  a__b.sum\t# why", "section  Occupancy", "whole_call", "c__d.avg"]
    counters = save(ending.join(lines).encode(encoding))
    flags = printed_ncu_flags("gelu", *SMALL, "--variant", "optimized", "--counters", counters)
    assert "--metrics gpu__time_duration.sum,a__b.sum,c__d.avg --section Occupancy" in flags
    assert "--replay-mode app-range" in flags
    assert "--set full" not in flags


def test_a_chapter_has_every_case_profiled_with_its_own_counters():
    lines = printed_ncu_flags("--chapter", "7").splitlines()
    assert len(lines) == 4
    assert all("l1tex__t_requests" in line for line in lines)
    assert "--set full" in printed_ncu_flags("--chapter", "7", "--counters", "full")


def test_bad_counter_sets(save):
    for text, words in [("a__b.sum\n--kill=yes", "line 2"), ("# none", "no counter")]:
        assert_refused(flbench("profile", "gelu", "--counters", save(text)), words)
    assert_refused(flbench("profile", "gelu", "--counters", "/no/file"), "/no/file")
    assert_refused(flbench("profile", "gelu", "--counters", "full", "--tool", "nsys"), "nsys")


def test_bad_input(tool):
    assert_refused(
        flbench("profile", "gelu", "--tool-path", "/no/ncu"), "install NVIDIA Nsight Compute"
    )
    assert_refused(flbench("profile"), "one benchmark")
    assert_refused(flbench("profile", "gelu", "--shape", "8..16"), "one shape")
    assert_refused(flbench("profile", *ON_CPU, "--tool-path", tool("")[-1]), "--tool nsys")


@pytest.mark.alone
@pytest.mark.skipif(not shutil.which("nsys"), reason="no nsys")
def test_real_nsys_has_the_range_and_no_set_up(tmp_path):
    done = flbench("profile", *ON_CPU, "--tool", "nsys", "--out-dir", tmp_path)
    assert done.returncode == 0, done.stderr
    (report,) = tmp_path.glob("*.nsys-rep")
    database = tmp_path / "report.sqlite"
    subprocess.run(["nsys", "export", "--type=sqlite", "-o", database, report], check=True)
    with closing(sqlite3.connect(database)) as tables:
        ranges = {text for (text,) in tables.execute("SELECT text FROM NVTX_EVENTS") if text}
    assert ranges == {"flbench", "gelu 64x512 f32 forward, optimized"}


@pytest.mark.gpu
@pytest.mark.ncu
def test_real_ncu_has_every_counter(tmp_path):
    results = by_variant(
        measure("rms_norm", "--pass", "backward", "--out-dir", tmp_path, command="profile")
    )
    assert set(results) == {"baseline", "optimized"}
    for result in results.values():
        assert 1 <= result["metrics"]["profile.launches"] <= 3
        assert len([key for key in result["metrics"] if key.startswith("profile.")]) >= 20
        assert {"memory.coalescing_pct", "kernel.bank_conflicts"} < set(result["metrics"])
        assert result["limiter"]


BACKWARD_OF_A_CLASS = """
import torch, flbench

class Backward(flbench.Benchmark):
    def prepare(self, inputs):
        torch.manual_seed(hash(inputs))
        self.x = torch.randn(1 << 16, device=self.device, requires_grad=True)
        self.y, self.results = self.x.sin(), []

    def run(self):
        self.results = torch.autograd.grad(self.y, self.x, self.x.detach(), retain_graph=True)

    def outputs(self):
        return self.results

    def expected(self):
        x = self.x.detach().double()
        return [flbench.Expected(x * x.cos(), 1e-5)]

flbench.register_benchmark("backward", "optimized", Backward)
"""


@pytest.mark.gpu
@pytest.mark.ncu
def test_real_ncu_sees_the_kernels_of_autograds_thread(tmp_path, save):
    flags = ("--plugin", save(BACKWARD_OF_A_CLASS, "backward.py"), "--out-dir", tmp_path)
    (result,) = measure("backward", *flags, command="profile")["results"]
    assert result["metrics"]["profile.launches"] == 2


@pytest.mark.gpu
@pytest.mark.ncu
@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_real_ncu_shows_a_users_kernel_beside_optimized(tmp_path):
    assert flbench("new", "mine.cu", "--op", "gelu", cwd=tmp_path).returncode == 0
    case = ("gelu", *SMALL, "--kernel", tmp_path / "mine.cu", "--out-dir", tmp_path)
    results = by_variant(measure(*case, command="profile"))
    assert all(results[name]["limiter"] for name in ("mine", "optimized"))


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.ncu
@pytest.mark.parametrize("chapter", [1, 3, 4, 5, 14, 15, 16, 17, 18, 20])
def test_real_ncu_reads_a_python_chapters_counters(chapter, tmp_path):
    case = ("--chapter", chapter, "--variant", "optimized", "--out-dir", tmp_path)
    results = measure(*case, command="profile")["results"]
    assert results
    assert all(any(key.startswith("counter.") for key in r["metrics"]) for r in results)

# SPDX-License-Identifier: Apache-2.0
"""The last release's files still open, and programs written for it still run."""

import json
import re
import shutil
import sys
from importlib import metadata

import pytest

from helpers import QUICK, ROOT, SMALL, execute, flbench, measure, python

RELEASE = "df00435"
FILES = ROOT / "tests/released"
ON_CPU = ("--platform", "cpu")


def stored(name):
    return json.loads((FILES / name).read_text())


def test_run_file_is_compared_and_reported_whole():
    results = stored("run.json")["results"]
    done = flbench("compare-runs", FILES / "run.json", FILES / "run.json", "--format", "json")
    comparison = json.loads(done.stdout)
    assert done.returncode == 0, done.stderr
    assert len(comparison["cases"]) == len(results)
    page = flbench("report", FILES / "run.json", "-o", "-").stdout
    (shown,) = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page)[1])["runs"]
    assert [r["metrics"] for r in shown["results"]] == [r["metrics"] for r in results]


def test_run_file_is_merged_whole(tmp_path):
    done = flbench("merge", FILES / "run.json", "-o", tmp_path / "merged.json")
    assert done.returncode == 0, done.stderr
    assert (
        json.loads((tmp_path / "merged.json").read_text())["results"]
        == stored("run.json")["results"]
    )


@pytest.mark.alone
def test_workload_runs_every_entry():
    run = measure("--workload", FILES / "workload.json", "--variant", "optimized", *ON_CPU, *QUICK)
    cases = [
        sorted(
            (case["benchmark"], case["params"]["shape"], case["params"]["pass"]) for case in all_
        )
        for all_ in (run["results"], stored("workload.json")["entries"])
    ]
    assert cases[0] == cases[1]
    assert {result["status"] for result in run["results"]} == {"ok"}


@pytest.mark.alone
def test_tuning_table_keeps_its_entries(tmp_path):
    table = shutil.copy(FILES / "tuning.json", tmp_path / "tuning.json")
    done = flbench("tune", "gelu", *SMALL, *QUICK, *ON_CPU, "--table", table)
    assert done.returncode == 0, done.stderr
    entries = json.loads(table.read_text())["entries"]
    assert [entry for entry in entries if entry["op"] != "gelu"] == stored("tuning.json")["entries"]
    assert len(entries) == 2


def test_conf_file_and_tuning_table_route_a_model():
    code = """
import flbench.flagos, torch
x = torch.ones(4, 4, device="flagos", requires_grad=True)
torch.nn.functional.gelu(x).softmax(0).sum().backward()
print(*(c.variant for c in flbench.kernel_counts() if c.op in ("gelu", "softmax_backward")))"""
    done = python(
        code,
        FLAGOS_ACCELERATOR="cpu",
        FLAGOS_BACKEND_CONFIG=str(FILES / "routes.conf"),
        FLAGOS_TUNING_TABLE=str(FILES / "tuning.json"),
    )
    assert done.stdout.split() == ["optimized", "baseline"]
    # The entry was tuned with PyTorch 2.11, so on its card any other release calls it stale.
    may_be_stale = not metadata.version("torch").startswith("2.11.")
    assert done.stderr == "" or (may_be_stale and "are stale" in done.stderr)


def test_manifest_passes_the_doctor():
    done = flbench("doctor", "--manifest", FILES / "cpu.yml")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.alone
def test_program_from_the_manual():
    done = execute(sys.executable, FILES / "client.py", env={"FLAGOS_ACCELERATOR": "cpu"})
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("my_kernel.cpp", ("gelu", *SMALL, "--kernel")),
        ("my_operator.cpp", ("softsign", *SMALL, "--plugin")),
        ("my_benchmark.cpp", ("multiply_add", "--plugin")),
        ("my_benchmark.py", ("scaled_sum", "--plugin")),
        ("my_benchmark_class.py", ("running_sum", "--plugin")),
    ],
)
def test_example_of_that_release(name, arguments, save):
    source = execute("git", "show", f"{RELEASE}:examples/{name}", cwd=ROOT)
    if source.returncode != 0:
        pytest.skip("this checkout has no history")
    run = measure(*arguments, save(source.stdout, name), *ON_CPU, command="verify")
    assert {result["status"] for result in run["results"]} == {"ok"}

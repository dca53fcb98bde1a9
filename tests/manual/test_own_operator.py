# SPDX-License-Identifier: Apache-2.0
"""The code and commands of docs/own-operator.md, and the steps of examples/gate.yml."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from helpers import PREFIX, QUICK, ROOT, execute

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/own-operator.md").read_text(), re.DOTALL)
BRIEFLY = " ".join((*QUICK, "--threads", "1"))
# On one core, since OpenMP's threads crawl on small tensors if the machine is busy.
ONE_CORE = f"taskset -c {min(os.sched_getaffinity(0))}"
PYTEST = f"{ONE_CORE} '{sys.executable}' -m pytest -p flbench.pytest_plugin"
JOB = yaml.safe_load((ROOT / "examples/gate.yml").read_text())["jobs"]["gate"]
STEPS = {step["name"]: step["run"] for step in JOB["steps"] if "run" in step}


def shell(script, folder, **env):
    path = {
        "PATH": f"{PREFIX / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": f"{PREFIX / 'python'}:{Path(pytest.__file__).parents[1]}",
    }
    return execute("bash", "-eo", "pipefail", "-c", script, cwd=folder, env=path | env)


def succeeds(script, folder, **env):
    done = shell(script, folder, **env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.alone
def test_the_page_from_top_to_bottom(tmp_path):
    for language, text in BLOCKS:
        if language == "python":
            (tmp_path / text.split()[1]).write_text(text)
            continue
        text = re.sub(r"^flbench run .*", rf"\g<0> {BRIEFLY}", text, flags=re.M)
        text = re.sub(r"^flbench verify .*", r"\g<0> --threads 1", text)
        text = re.sub(r"^pytest", PYTEST, text)
        succeeds(text, tmp_path)

    def cases(name, key):
        results = json.loads((tmp_path / name).read_text())["results"]
        assert {(r["benchmark"], r["status"]) for r in results} == {("short_conv1d", "ok")}
        return [r["params"][key] for r in results if r["variant"] == "mine"]

    assert cases("sweep.json", "shape") == ["2x64x256", "2x64x512", "2x64x1024"]
    assert cases("tests.json", "dtype") == ["f32", "bf16"]
    assert "2x64x1024" in (tmp_path / "report.html").read_text()


@pytest.fixture
def pull_request(tmp_path):
    """Checks out a change's merge into a base branch that has moved on, and runs the gate."""
    (repository := tmp_path / "candidate").mkdir()
    git = 'git() { command git -c user.name=a -c user.email=a@example.com "$@"; }\n'

    def commit(files, then=""):
        for name, text in files.items():
            (repository / name).write_text(text)
        succeeds(f"{git}git add -A; git commit -qm change; {then}", repository)

    def gate(base, change):
        succeeds("git init -qb main", repository)
        commit({"README": "old"} | base, "git checkout -qb change")
        commit(change, "git checkout -q main")
        commit({"README": "new"}, "git merge -q --no-ff --no-edit change")
        env = JOB["env"] | {"GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
        env["SWEEP"] += f" {BRIEFLY}"
        succeeds(STEPS["Check out the baseline"], tmp_path)
        assert (tmp_path / "baseline/README").read_text() == "new"
        succeeds(STEPS["Measure"], tmp_path, **env)
        return shell(STEPS["Compare"], tmp_path, **env).returncode, (
            tmp_path / "summary"
        ).read_text()

    return gate


BENCHMARK = next(text for _, text in BLOCKS if text.startswith(f"# {JOB['env']['PLUGIN']}"))


@pytest.mark.alone
def test_the_gate_fails_a_change_that_breaks_an_imported_kernel(pull_request):
    benchmark = BENCHMARK.replace("    return y\n", "    return y * __import__('kernels').SCALE\n")
    base = {"bench_conv.py": benchmark, "kernels.py": "SCALE = 1"}
    status, summary = pull_request(base, {"kernels.py": "SCALE = 1.01"})
    assert (status, "broken" in summary) == (1, True), summary


@pytest.mark.alone
def test_the_gate_passes_the_change_that_adds_the_benchmark(pull_request):
    status, summary = pull_request({}, {"bench_conv.py": BENCHMARK})
    assert (status, "is new" in summary) == (0, True)


def test_the_gate_says_where_flbench_comes_from(tmp_path):
    done = shell(STEPS["Install flbench"], tmp_path, FLBENCH_SOURCE="")
    assert (done.returncode, "set this repository variable" in done.stderr) == (1, True)

# SPDX-License-Identifier: Apache-2.0
"""flagos beside its backing device, in a process each: OpInfo's samples, and a training run."""

import json
import sys

import pytest

from helpers import ROOT, execute

FOR_USERS = {"FLAGOS_STRICT": ""}


def sweep(tmp_path, platform, *arguments):
    script, verdicts = ROOT / "scripts/opinfo_sweep.py", tmp_path / "verdicts.json"
    env = {"FLAGOS_ACCELERATOR": platform, **FOR_USERS}
    done = execute(sys.executable, script, *arguments, "--json", verdicts, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(verdicts.read_text())


def test_two_samples_of_every_operator(tmp_path, platform):
    verdicts = sweep(tmp_path, platform, "--samples", "2")
    assert sum(v["status"] == "close" for v in verdicts) > 2300
    assert all("sparse" in v["op"] for v in verdicts if v["status"] == "unsupported")


@pytest.mark.slow
def test_autocast_on_stock_routes_is_the_on_backing(tmp_path, platform):
    verdicts = sweep(tmp_path, platform, "--samples", "1", "--autocast", "--routes", "stock")
    differing = {v["op"]: v["reason"] for v in verdicts if v["status"] == "differs"}
    # Under a GPU's autocast, PyTorch's own matrix_exp raises.
    assert (
        differing.pop("matrix_exp", "the backing device raises").count("the backing device raises")
        == 1
    )
    assert not differing


@pytest.mark.slow
def test_every_sample(tmp_path, platform):
    assert len(sweep(tmp_path, platform)) > 2300


@pytest.mark.slow
def test_qwen3_learns_as_on_the_backing_device(platform):
    size = "tiny" if platform == "cpu" else "small"
    script = ROOT / "scripts/training_parity.py"
    env = {"OMP_NUM_THREADS": "1", **FOR_USERS}
    done = execute(sys.executable, script, "--platform", platform, "--size", size, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    for row in done.stdout.splitlines()[-3:]:
        first, last = map(float, row.split("|")[2:4])
        assert last < first - 1

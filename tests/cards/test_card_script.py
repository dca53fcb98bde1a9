# SPDX-License-Identifier: Apache-2.0
"""scripts/test_card.sh, with a command that claims a card and with no test run."""

import os
import sys

import pytest

from helpers import PREFIX, ROOT, execute


@pytest.fixture
def script(tmp_path):
    for name in ("python", "share"):
        (tmp_path / name).symlink_to(PREFIX / name)
    for name in ("bin/flbench", "bin/compute-sanitizer", "bin/ncu", "lib/sm_80.so"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("#!/bin/sh\n")
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path / "bin"), os.environ["PATH"]])
    env = {"FLBENCH_PREFIX": str(tmp_path), "PYTHON": sys.executable, "WORKERS": "2", "PATH": path}
    return lambda *words, **extra: execute(ROOT / "scripts/test_card.sh", *words, env=env | extra)


def collected(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return sorted(line for line in done.stdout.splitlines() if "::" in line)


@pytest.mark.slow
def test_each_gpu_test_is_in_one_shard(script):
    everything = execute(sys.executable, "-m", "pytest", "-q", "--co", "-m", "gpu", cwd=ROOT)
    assert collected(script("--co")) == collected(everything)


def test_a_failed_shard_is_named_after_the_others_have_run(script):
    done = script("cases-rope", "timers", PYTHON="false")
    assert done.returncode == 1
    assert "failed: cases-rope timers-harness timers-chapters" in done.stderr


def test_a_family_names_each_of_its_shards(script):
    done = script("cases-matmul", "cases-norm", "cases-quantized-2", PYTHON="false")
    assert done.stderr.endswith("cases-matmul-1 cases-matmul-2 cases-norm cases-quantized-2\n")


def test_an_unknown_shard_is_refused(script):
    done = script("cases-gelu")
    assert done.returncode == 2
    assert "cases-activation" in done.stderr

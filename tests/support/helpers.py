# SPDX-License-Identifier: Apache-2.0
"""Runs the built command, and makes run files for it."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PREFIX = Path(os.environ.get("FLBENCH_PREFIX", ROOT / "build")).resolve()
FLBENCH = PREFIX / "bin/flbench"
SMALL = ("--shape", "64x512", "--dtype", "f32", "--pass", "forward")
QUICK = ("--rounds", "1", "--budget", "0.02")


def slow(*values):
    """Parameters that only `make test-all` runs."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def environment(**extra):
    path = os.pathsep.join(filter(None, [str(PREFIX / "python"), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **extra}


def execute(*words, env=None, timeout=900, **options):
    return subprocess.run(
        [str(word) for word in words],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=environment(**(env or {})),
        **options,
    )


def flbench(*args, **options):
    return execute(FLBENCH, *args, **options)


def python(code, **env):
    return execute(sys.executable, "-c", code, env=env)


def plugin(name):
    return ("--plugin", PREFIX / f"lib/lib{name}.so")


def measure(*args, status=0, command="run", **options):
    """The run file of a command that must end with this exit status."""
    done = flbench(command, *args, "--json", "-", **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def by_variant(run):
    results = {result["variant"]: result for result in run["results"]}
    assert len(results) == len(run["results"])
    return results


def assert_refused(done, *words):
    """Bad input gets exit status 2 and one line: a cause, then the next step."""
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    (line,) = done.stderr.splitlines()
    assert "; " in line or ": flbench " in line
    for word in words:
        assert word in line


@cache
def has_gpu():
    return flbench("list", "--platform", "cuda").returncode == 0


def operator_names():
    index = (PREFIX / "share/flbench/families").read_text()
    return sorted(name for line in index.splitlines() for name in line.split()[1:])


def result(us, name="gelu", variant="optimized", rounds=(1.0, 1.004, 0.996), **fields):
    return {
        "benchmark": name,
        "variant": variant,
        "timer": "cold",
        "params": {"shape": "8x8"},
        "status": "ok",
        "samples_us": [[us * shift * (1 + i / 1000) for i in range(-4, 5)] for shift in rounds],
        "metrics": {},
        **fields,
    }


def run_file(*results, **environment_fields):
    return {
        "format": "flbench-run",
        "version": 1,
        "environment": {"platform": "cuda", "device": "Card A", **environment_fields},
        "results": list(results),
    }

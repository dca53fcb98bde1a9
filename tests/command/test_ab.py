# SPDX-License-Identifier: Apache-2.0
"""`flbench ab`, on trees whose workers are scripts that note their start and run this build's."""

import json
import shlex
import shutil
import sys

import pytest

from helpers import PREFIX, QUICK, SMALL, assert_refused, flbench

CASE = (
    "gelu",
    "--platform",
    "cpu",
    *SMALL,
    "--variant",
    "optimized",
    "--timer",
    "wall",
    "--budget",
    "0.01",
)
SLOW_ALLOCATOR = """
#include <dlfcn.h>
#include <unistd.h>
extern "C" [[gnu::visibility("default")]]
int posix_memalign(void** data, size_t alignment, size_t bytes) {
  if (bytes == 64 * 512 * 4) usleep(5000);
  void* real = dlsym(RTLD_NEXT, "posix_memalign");
  return reinterpret_cast<decltype(&posix_memalign)>(real)(data, alignment, bytes);
}
"""


def tree(folder, name, preload=""):
    prefix = folder / name
    shutil.copytree(PREFIX / "share", prefix / "share")
    (worker := prefix / "libexec/flbench-worker").parent.mkdir()
    log, real = (
        shlex.quote(str(path)) for path in (folder / "order", PREFIX / "libexec/flbench-worker")
    )
    worker.write_text(
        f"#!/bin/sh\nprintf {name} >> {log}\nLD_PRELOAD={shlex.quote(preload)} exec {real}\n"
    )
    worker.chmod(0o755)
    return prefix


@pytest.mark.alone
def test_builds_take_turns_and_the_slower_fails(tmp_path, save):
    source = save(SLOW_ALLOCATOR, "slow.cpp")
    slow = flbench("build", source).stdout.strip()
    files = ("--json-a", tmp_path / "a.json", "--json-b", tmp_path / "b.json")
    done = flbench(
        "ab", tree(tmp_path, "A"), tree(tmp_path, "B", slow), *CASE, "--rounds", "3", *files
    )
    assert (done.returncode, "slower" in done.stdout) == (1, True), done.stdout + done.stderr
    assert (tmp_path / "order").read_text() == "AB" + "ABBAAB"  # the first two only list the cases
    for name in ("a.json", "b.json"):
        run = json.loads((tmp_path / name).read_text())
        assert (run["complete"], len(run["results"][0]["samples_us"])) == (True, 3)
    assert flbench("compare-runs", *files[1::2]).stdout == done.stdout


@pytest.mark.alone
def test_two_checkouts_of_a_users_code_each_import_their_own(tmp_path):
    benchmark = """
import flbench, kernels, torch
flbench.define_benchmark("b", {"mine": kernels.negate}, torch.randn(8), reference=torch.neg)"""
    for name, function in (("old", "neg"), ("new", "abs")):
        (tmp_path / name / "benchmarks").mkdir(parents=True)
        (tmp_path / name / "benchmarks/b.py").write_text(benchmark)
        (tmp_path / name / "kernels.py").write_text(f"from torch import {function} as negate")
    flags = ("b", "--plugin", "benchmarks/b.py", "--platform", "cpu", *QUICK)
    done = flbench("ab", "old", "new", *flags, cwd=tmp_path)
    assert (done.returncode, "broken" in done.stdout) == (1, True), done.stdout + done.stderr
    assert_refused(flbench("ab", "old", ".", *flags, cwd=tmp_path), "no file 'benchmarks/b.py'")


def test_bad_input(tmp_path):
    assert_refused(flbench("ab", PREFIX, tmp_path), "holds no build")
    assert_refused(flbench("ab", PREFIX), "build_b")
    assert_refused(flbench("ab", PREFIX, PREFIX, "--threshold", "lots"), "percentage")
    assert_refused(
        flbench("ab", PREFIX, PREFIX, "--json-a", tmp_path / "x", "--json-b", tmp_path / "x"),
        "one name",
    )


def test_a_build_whose_record_names_only_its_own_pytorch(tmp_path):
    """As those of release df00435 do."""
    record = tree(tmp_path, "A") / "share/flbench/build.json"
    fields = json.loads(record.read_text())
    del fields["compatible_torch"]
    record.write_text(json.dumps(fields))
    env = {"FLBENCH_PYTHON": sys.executable}
    done = flbench("ab", tmp_path / "A", PREFIX, *CASE, "--rounds", "1", env=env)
    assert "Cases: 1" in done.stdout, done.stderr

# SPDX-License-Identifier: Apache-2.0
"""A family of operators is a library, and a tree that has only some of them says so."""

import json
import shutil
import sys

import pytest

from helpers import PREFIX, ROOT, SMALL, assert_refused, execute, flbench, operator_names, python

needs_build_tree = pytest.mark.skipif(not (PREFIX / "build.ninja").exists(), reason="installed")
FAMILIES = {path.name for path in (ROOT / "ops_spec").iterdir() if path.is_dir()} - {"common"}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """As `make bench OP=gelu` leaves it."""
    folder = tmp_path_factory.mktemp("partial")
    for name in ("bin", "libexec", "python", "share"):
        shutil.copytree(PREFIX / name, folder / name)
    (folder / "lib").mkdir()
    for name in ("flbench", "flbench_harness", "flbench_activation"):
        shutil.copy(PREFIX / f"lib/lib{name}.so", folder / "lib")
    return folder


def run_in(tree, *args):
    return execute(tree / "bin/flbench", *args, "--platform", "cpu", cwd=tree)


def test_the_three_trees_have_the_same_families():
    for name in ("ops_baseline", "ops_optimized"):
        assert {path.name for path in (ROOT / name).iterdir()} == FAMILIES | {"common"}


def test_the_build_knows_every_operator():
    listed = json.loads(flbench("list", "--format", "json").stdout)["benchmarks"]
    assert operator_names() == sorted(benchmark["name"] for benchmark in listed)


def test_every_library_of_a_family_loads():
    """Those for the GPU too, even where there is none."""
    done = python("import flbench; print(open('/proc/self/maps').read())")
    built = [path for name in FAMILIES for path in PREFIX.glob(f"lib/libflbench_{name}*.so")]
    assert len(built) >= len(FAMILIES)
    assert [path for path in built if str(path) not in done.stdout] == []


@needs_build_tree
def test_one_operator_on_a_cpu_builds_one_family_and_no_cuda(tmp_path):
    for name in ("build.ninja", "share"):
        (tmp_path / name).symlink_to(PREFIX / name)
    chosen = execute(ROOT / "scripts/build_targets.sh", tmp_path, "cpu", "gelu")
    assert "for the CPU: activation" in chosen.stderr
    commands = execute("ninja", "-C", PREFIX, "-t", "commands", *chosen.stdout.split()).stdout
    assert {family for family in FAMILIES if f"flbench_{family}" in commands} == {"activation"}
    assert ".cu" not in commands
    assert "/chapters/ch" not in commands

    # A library that is there would be loaded, so it is kept up to date.
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libflbench_rope.so").touch()
    chosen = execute(ROOT / "scripts/build_targets.sh", tmp_path, "cpu", "gelu")
    assert chosen.stdout.split() == ["flbench_core", "flbench_activation", "flbench_rope"]


def test_a_family_runs_alone(tree):
    done = run_in(tree, "verify", "gelu", *SMALL)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("run", "softmax"), ("softmax family", "`make`")),
        (("verify",), ("has not been built", "`make`")),
        (("run", "jelly"), ("unknown", "gelu", "softmax")),
        (("run", "--chapter", "7"), ("`make`",)),
        (("new", "mine", "--op", "rope"), ("rope family",)),
    ],
)
def test_what_is_not_built_is_refused(tree, args, words):
    assert_refused(run_in(tree, *args), *words)


def test_python_names_what_is_not_built(tree):
    code = """
import flbench, flbench.flagos, pytest, torch
x = torch.ones(2, 3)
with flbench.capture() as step:
    torch.nn.functional.gelu(x).softmax(0)
assert [entry["benchmark"] for entry in step.entries] == ["gelu"]
torch.nn.functional.gelu(x.to("flagos")).softmax(0)
assert [count.op for count in flbench.kernel_counts() if count.variant != "stock"] == ["gelu"]
with pytest.raises(ValueError, match="softmax family"):
    flbench.ops.softmax(x, 0)
with pytest.raises(ValueError, match="softmax family"), flbench.route(softmax="optimized"):
    pass"""
    path = f"import sys; sys.path.insert(0, {str(tree / 'python')!r})"
    done = execute(sys.executable, "-c", path + code, env={"FLAGOS_ACCELERATOR": "cpu"})
    assert done.returncode == 0, done.stderr

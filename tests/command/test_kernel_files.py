# SPDX-License-Identifier: Apache-2.0
"""A user's C++ and CUDA files: `new`, `build`, --kernel, and routing them into a model."""

import json
import os
import shutil
from pathlib import Path

import pytest

from helpers import (
    PREFIX,
    QUICK,
    ROOT,
    SMALL,
    assert_refused,
    by_variant,
    flbench,
    measure,
    operator_names,
    python,
)

EXAMPLE = ROOT / "examples/my_kernel.cpp"
ON_CPU = ("gelu", "--platform", "cpu")
WITH_TENSORS = {"linear_cross_entropy", "channel_mixing_rwkv7", "moe"}
STARTERS = [
    op + suffix for op in operator_names() if op not in WITH_TENSORS for suffix in (".cpp", ".cu")
]
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")


def edited(path, *replacements):
    text = EXAMPLE.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def verify_starter(folder, starter, *flags):
    op, suffix = starter.split(".")
    made = flbench("new", f"mine.{suffix}", "--op", op, cwd=folder)
    assert f"run {op} --kernel mine.{suffix}" in made.stdout
    platform = "cuda" if suffix == "cu" else "cpu"
    flags = ("--kernel", f"mine.{suffix}", "--variant", "mine", "--platform", platform, *flags)
    run = measure(*flags, command="verify", cwd=folder)
    assert {(r["benchmark"], r["status"]) for r in run["results"]} == {(op, "ok")}
    return run


def test_a_starting_file_is_right(tmp_path, platform):
    run = verify_starter(
        tmp_path,
        "gelu.cu" if platform == "cuda" else "gelu.cpp",
        "--dtype",
        "bf16",
        "--shape",
        "9x513",
    )
    assert {r["params"]["pass"] for r in run["results"]} == {"forward", "backward"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "starter", [pytest.param(s, marks=[pytest.mark.gpu] * s.endswith(".cu")) for s in STARTERS]
)
def test_every_starting_file_is_right(tmp_path, starter):
    verify_starter(tmp_path, starter, "--shape", "9x514")


@needs_nvcc
def test_a_cuda_starting_file_compiles_cleanly(tmp_path):
    flbench("new", "mine", "--op", "rms_norm", "--platform", "cuda", cwd=tmp_path)
    done = flbench("build", "mine.cu", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "flbench: compiling mine.cu\n")


def test_new_overwrites_nothing(tmp_path):
    (tmp_path / "mine.py").write_text("work")
    assert_refused(flbench("new", "mine.py", "--op", "gelu", cwd=tmp_path), "exists")
    assert_refused(flbench("new", "a.py", "--op", "../gelu", cwd=tmp_path), "cannot name")
    assert_refused(flbench("new", 'a".cu', "--op", "gelu", cwd=tmp_path), "cannot name")
    assert_refused(flbench("new", "a.cu", "--op", "linear_cross_entropy", cwd=tmp_path), ".py")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("mine.py", "work")]


def test_cache_follows_content(tmp_path):
    source = edited(
        tmp_path / "a b; $(c)/k.cpp",
        ("0.5F", "HALF"),
        ("#include <cmath>", '#include <cmath>\n#include "half.h"'),
    )
    header = source.with_name("half.h")

    def build(text=None):
        if text:
            stamp = header.stat().st_mtime_ns if header.exists() else 10**18
            header.write_text(text)
            os.utime(header, ns=(stamp, stamp))
        done = flbench("build", source)
        assert done.returncode == 0, done.stderr
        return done.stdout, "compiling" in done.stderr

    first, compiled = build("#define HALF 0.5F\n")
    assert compiled
    assert build() == (first, False)
    second, compiled = build("#define HALF 0.6F\n")
    assert compiled
    assert second != first
    assert build("#define HALF 0.5F\n") == (first, False)
    source.write_text(source.read_text() + "// flbench-flags: -DEXTRA=1\n")
    assert build()[1]
    assert "-DEXTRA=1" in flbench("build", source, "--print-command").stdout


def test_compiler_errors_are_shown_as_they_are(tmp_path):
    source = edited(tmp_path / "k.cpp", ("std::erfc", "no_such_function"))
    done = flbench("run", *ON_CPU, "--kernel", source, "--json", tmp_path / "run.json")
    assert (done.returncode, done.stdout) == (2, "")
    assert f"{source}:" in done.stderr
    assert "no_such_function" in done.stderr
    assert not (tmp_path / "run.json").exists()


def test_two_versions_share_no_code(tmp_path):
    """Each has an inline function and a static of the same name."""
    shared = "#include <cmath>\ninline float half() {{ static float value = {}; return value; }}"
    old, new = (
        edited(
            tmp_path / name / "k.cpp",
            ("0.5F", "half()"),
            ("#include <cmath>", shared.format(value)),
        )
        for name, value in (("old", 0.5), ("new", 0.6))
    )
    results = by_variant(
        measure(*ON_CPU, *SMALL, "--kernel", old, "--kernel", new, command="verify", status=1)
    )
    assert (results["old/k"]["status"], results["new/k"]["status"]) == ("ok", "wrong")
    assert f"--kernel {new}" in results["new/k"]["replay"]


@pytest.mark.alone
def test_two_kernels_get_a_verdict(tmp_path):
    old = edited(tmp_path / "old.cpp")
    new = edited(
        tmp_path / "new.cpp",
        ("  return flbench::ran", "  usleep(20000);\n  return flbench::ran"),
        ("<cmath>", "<cmath>\n#include <unistd.h>"),
    )
    flags = (
        *ON_CPU,
        *SMALL,
        "--variant",
        "old,new",
        "--timer",
        "wall",
        *QUICK,
        "--json",
        tmp_path / "run.json",
    )
    done = flbench("run", *flags, "--kernel", old, "--kernel", new)
    assert done.returncode == 1
    assert all(words in done.stdout for words in ("vs old", "slower", "new against old", "FAIL"))
    assert flbench("run", *flags, "--kernel", new, "--kernel", old).returncode == 0
    edited(old, ("my_gelu", "renamed"))
    done = flbench("run", *flags, "--kernel", new, "--kernel", old, "--resume")
    assert (done.returncode, "cannot resume" in done.stderr) == (2, True)


def test_a_kernel_that_fails_an_edge_case_is_not_timed(tmp_path):
    source = edited(tmp_path / "tail.cpp", ("i < count;", "i < count / 8 * 8;"))
    (result,) = measure(
        "--platform", "cpu", "--kernel", source, "--dtype", "f32", "--variant", "tail", status=1
    )["results"]
    assert (result["params"]["shape"], result["status"]) == ("4096x1024", "wrong")
    assert "on the edge case" in result["reason"]
    assert not result.get("samples_us")
    assert " verify gelu " in result["replay"]


def test_bad_kernel_files(tmp_path, save):
    for arguments, words in [
        (("gelu", "--kernel", tmp_path / "absent.cu"), "no kernel file"),
        (("gelu", "--kernel", save("", "notes.txt")), "give a .cu"),
        (("gelu", "--kernel", EXAMPLE, "--kernel", EXAMPLE), "twice"),
        (("gelu", "--kernel", save("", "$(touch x).cu")), "shell"),
        (("--kernel", save("", "k.py")), "one operator"),
        (("softmax", "--kernel", PREFIX / "lib/libexample_kernel.so"), "no kernel for softmax"),
        (
            ("gelu", "--kernel", PREFIX / "lib/libexample_kernel.so", "--pass", "backward"),
            "that pass",
        ),
        (("gelu", "--kernel", PREFIX / "lib/libmock_nvml.so"), "registers no kernel"),
    ]:
        assert_refused(flbench("run", "--platform", "cpu", *arguments), words)
    assert_refused(flbench("build", EXAMPLE, env={"CXX": "no-such-compiler"}), "CXX")


def test_the_same_file_runs_in_a_model(tmp_path):
    source = edited(tmp_path / "fast.cpp")
    code = f"""
import pathlib, torch, flbench, flbench.flagos
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()).to("flagos")
source = pathlib.Path({str(source)!r})
for _ in range(2):
    with flbench.route(flbench.load_kernel(source)):
        model(torch.ones(2, 8, device="flagos")).sum().backward()
    source.write_text(source.read_text().replace('ran("my_gelu")', 'ran("edited")'))
print(sorted(c.kernel for c in flbench.kernel_counts() if c.variant == "fast"))
"""
    done = python(code, FLAGOS_ACCELERATOR="cpu")
    assert done.stdout.strip() == "['edited', 'my_gelu']", done.stderr


def test_a_new_operator_outside_the_tree(tmp_path):
    source = Path(shutil.copy(ROOT / "examples/my_operator.cpp", tmp_path))
    function = tmp_path / "f.py"
    function.write_text("from torch.nn.functional import softsign")
    run = measure(
        "softsign",
        "--platform",
        "cpu",
        "--plugin",
        source,
        "--kernel",
        function,
        "--dtype",
        "bf16",
        command="verify",
    )
    assert {(r["variant"], r["status"]) for r in run["results"]} == {
        ("optimized", "ok"),
        ("f", "ok"),
    }
    assert len(run["results"]) > 40
    listed = json.loads(flbench("list", "--plugin", source, "--format", "json").stdout)
    assert "softsign" in [benchmark["name"] for benchmark in listed["benchmarks"]]


@pytest.mark.slow
def test_a_new_benchmark_outside_the_tree(tmp_path):
    source = shutil.copy(ROOT / "examples/my_benchmark.cpp", tmp_path)
    assert flbench("audit", "multiply_add", "--plugin", source).returncode == 0

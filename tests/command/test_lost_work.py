# SPDX-License-Identifier: Apache-2.0
"""No command costs the user a file or finished work."""

import json
import signal
import subprocess
from contextlib import contextmanager

import pytest

from helpers import (
    FLBENCH,
    PREFIX,
    QUICK,
    SMALL,
    assert_refused,
    environment,
    execute,
    flbench,
    measure,
    plugin,
    result,
    run_file,
)

ON_CPU = ("--platform", "cpu")
GELU = ("gelu", "--dtype", "f32", "--pass", "forward", *ON_CPU)
HANGS_AT_13 = (*GELU, *plugin("gallery_faulty"), "--variant", "hangs", "--budget", 0)
KERNEL = "import torch\ndef mine(x): return torch.nn.functional.gelu(x)\n"


def stored(path):
    return json.loads(path.read_text())


def rounds_of(path):
    return {r["params"]["shape"]: len(r["samples_us"]) for r in stored(path)["results"]}


@contextmanager
def hanging(*args, **env):
    """A command whose kernel has just begun to hang."""
    words = [str(word) for word in (FLBENCH, *args)]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, env=environment(**env), **pipes) as process:
        try:
            assert b"hanging\n" in iter(process.stderr.readline, b"")
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    "command",
    [
        "run gelu --kernel mine.py --json mine.py",
        "run gelu --kernel mine.py:mine --csv link",
        "verify gelu --kernel mine.py --json helper.py",
        "run --plugin mine.py --gbench-json ./mine.py",
        "run --workload step.json --json step.json",
        "tune --workload step.json --json step.json",
        "profile gelu --counters counters.txt --json counters.txt --print-command",
        f"ab {PREFIX} {PREFIX} --workload step.json --json-a step.json",
        "merge a.json b.json -o a.json",
        "report a.json -o a.json",
    ],
)
def test_no_output_replaces_an_input(tmp_path, save, command):
    entry = {"benchmark": "gelu", "params": {"shape": "8x8"}, "calls": 1}
    save({"format": "flbench-workload", "version": 1, "entries": [entry]}, "step.json")
    save(run_file(result(1)), "a.json")
    save(run_file(result(1, name="silu")), "b.json")
    save("gpu__time_duration.sum\n", "counters.txt")
    save("", "helper.py")
    (tmp_path / "link").symlink_to(save(KERNEL, "mine.py"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert_refused(flbench(*command.split(), cwd=tmp_path), "the output")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.alone
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_earlier_run_survives_until_the_new_one_is_whole(tmp_path, save, stop):
    path, table = save(run_file(result(1)), "run.json"), save("earlier", "run.csv")
    before = path.read_bytes()
    args = ("run", *HANGS_AT_13, "--rounds", 1, "--json", path, "--csv", table)
    with hanging(*args, "--shape", "11x8,12x8,13x8") as process:
        assert_refused(flbench(*args, "--shape", "11x8"), "another flbench is writing")
        process.send_signal(stop)
        process.wait(60)
    assert (path.read_bytes(), table.read_text()) == (before, "earlier")
    with (tmp_path / "run.json.partial").open("a") as journal:
        journal.write('{"results": [{"bench')  # as if it had died in a write

    fewer = flbench(*args, "--shape", "11x8", "--resume")
    assert (fewer.returncode, "unfinished" in fewer.stderr) == (2, True)
    assert path.read_bytes() == before

    assert flbench(*args, "--shape", "13x8", "--resume", "--timeout", 2).returncode == 1
    assert stored(path)["complete"] is True
    assert rounds_of(path) == {"11x8": 1, "12x8": 1, "13x8": 0}
    assert table.read_text().count("hangs") >= 3
    assert {file.name for file in tmp_path.iterdir()} == {"run.json", "run.csv"}


@pytest.mark.alone
def test_the_bytes_written_grow_linearly(tmp_path):
    """The shell's counter includes those of the children that it has waited for."""
    path = tmp_path / "run.json"
    sweep = ("verify", *GELU, "--shape", "1..1500:1", "--json", path)
    done = execute("sh", "-c", '"$@" >/dev/null && cat /proc/$$/io', "sh", FLBENCH, *sweep)
    assert len(stored(path)["results"]) == 3000
    written = int(done.stdout.partition("wchar:")[2].split()[0])
    assert written < 8 * path.stat().st_size


@pytest.mark.parametrize(
    "values", [("--shape", "1..1700:1x4", "--param", "dim=0..1699:1"), ("--shape", "1..9000:1")]
)
def test_too_many_cases_are_refused(values):
    names = ("softmax",) if "--param" in values else ()
    assert_refused(flbench("verify", *names, *ON_CPU, *values, timeout=120), "limit is 100000")


@pytest.mark.alone
@pytest.mark.parametrize("is_lazy", [False, True])
def test_resume_refuses_an_edit_to_what_a_kernel_imports(tmp_path, save, is_lazy):
    helper = save("from torch.nn.functional import gelu\n", "helper.py")
    lines = ["import helper", "def mine(x):", "    return helper.gelu(x)"]
    if is_lazy:
        lines[:2] = ["def mine(x):", "    import helper"]
    path = tmp_path / "run.json"
    kernel = ("--kernel", save("\n".join(lines), "mine.py"), "--variant", "mine")
    args = ("run", "gelu", *SMALL, *ON_CPU, *kernel, "--budget", 0, "--json", path, "--resume")
    assert flbench(*args, "--rounds", 1).returncode == 0
    assert flbench(*args, "--rounds", 2).returncode == 0
    assert list(stored(path)["environment"]["sources"]) == ["helper.py"]
    helper.write_text("from torch import relu as gelu\n")
    assert_refused(flbench(*args, "--rounds", 3), "cannot resume", "helper.py")
    assert rounds_of(path) == {"64x512": 2}


def test_resume_refuses_an_edited_plugin(tmp_path, save):
    code = """
import flbench, torch
flbench.define_benchmark("b", {"f": torch.%s}, (torch.ones(4),), reference=torch.neg)"""
    source = save(code % "neg", "plug.py")
    args = ("verify", "b", *ON_CPU, "--plugin", source, "--json", tmp_path / "run.json", "--resume")
    assert flbench(*args).returncode == 0
    source.write_text(code % "abs")
    assert_refused(flbench(*args), "cannot resume", "plug.py")


@pytest.mark.alone
def test_a_stopped_tuning_keeps_its_cases_and_resumes(tmp_path, save):
    hangs_once = """
#include <dlfcn.h>
#include <unistd.h>
#include <cstdio>
extern "C" [[gnu::visibility("default")]]
int posix_memalign(void** data, size_t alignment, size_t bytes) {
  if (bytes == 333 * 512 * 4 && fputs("hanging\\n", stderr)) pause();
  void* real = dlsym(RTLD_NEXT, "posix_memalign");
  return reinterpret_cast<decltype(&posix_memalign)>(real)(data, alignment, bytes);
}"""
    library = flbench("build", save(hangs_once, "hangs.cpp")).stdout.strip()
    table = tmp_path / "tables/table.json"
    args = ("tune", *GELU, "--shape", "8x512,333x512", *QUICK, "--table", table)
    with hanging(*args, LD_PRELOAD=library) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 128 + signal.SIGINT
    (first,) = stored(table)["entries"]
    assert flbench(*args, "--resume").returncode == 0
    entries = stored(table)["entries"]
    assert (len(entries), first in entries) == (2, True)
    assert list(table.parent.iterdir()) == [table]


def test_a_name_with_a_comma_replays(tmp_path, save):
    kernel = save("def gelu(x): return x.relu()\n", "tile64,4.py")
    run = measure("gelu", *SMALL, *ON_CPU, "--kernel", kernel, command="verify", status=1)
    (wrong,) = (row for row in run["results"] if row["status"] == "wrong")
    again = execute("sh", "-c", wrong["replay"])
    assert (again.returncode, "tile64,4" in again.stdout) == (1, True), again.stderr


def test_a_manifest_with_carriage_returns(save):
    folder = PREFIX / "share/flbench"
    save((folder / "backends_cpu.conf").read_bytes(), "backends_cpu.conf")
    (manifest,) = folder.glob("**/cpu.yml")
    done = flbench(
        "doctor", "--manifest", save(manifest.read_text().replace("\n", "\r"), "cpu.yml")
    )
    assert done.returncode == 0, done.stdout + done.stderr

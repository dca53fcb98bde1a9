# SPDX-License-Identifier: Apache-2.0
"""flbench.Judge as a pool: its processes, its compilers, and its limits."""

import importlib.util
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import CancelledError
from pathlib import Path

import psutil
import pytest

import flbench
from helpers import ROOT, environment, execute
from helpers import flbench as command
from problem_sets import RELU, SCALED, model_new, solution_json, workload, write_files

GOOD = model_new("return x.clamp(min=0)")
INLINE = """
import ctypes
from torch.utils.cpp_extension import load_inline
code = 'extern "C" void relu(float* x, float* y, long n) { while (n--) y[n] = %s; }'
path = load_inline("same_name", code, is_python_module=False, no_implicit_headers=True)
relu = ctypes.CDLL(path).relu
"""
CALLS_RELU = """
host = x.cpu()
y = torch.empty_like(host)
relu(*map(ctypes.c_void_p, (host.data_ptr(), y.data_ptr(), y.numel())))
return y.to(x.device)
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def hangs_with_a_child(folder):
    """It writes both ids to a file."""
    return model_new(
        f"""
        child = subprocess.Popen(['sleep', '999'])
        open('{folder}/new', 'w').write(f'{{os.getpid()}} {{child.pid}}')
        os.rename('{folder}/new', '{folder}/ids')
        while True: pass
        """,
        top="import os, subprocess",
    )


def have_ended(folder):
    def is_running(pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(is_running, (folder / "ids").read_text().split()))


@pytest.mark.alone
def test_a_timed_verdict_and_a_hang(platform, tmp_path):
    with flbench.Judge(platform, timeout=5) as judge:
        hang = judge(RELU, hangs_with_a_child(tmp_path))
        verdict = judge(RELU, model_new("for _ in range(200): y = x.relu()\nreturn y"), name="slow")
    assert (hang.status, hang.cause) == ("failed", "timeout")
    assert hang.reason.endswith("after 5 s, at line 10 of solution.py: `while True: pass`")
    assert have_ended(tmp_path)
    assert verdict.ok, verdict
    assert [result["variant"] for result in verdict.results] == ["slow", "stock"]
    assert all(result["samples_us"] for result in verdict.results)
    is_disturbed = any("disturbed_rounds" in result for result in verdict.results)
    assert verdict.speedup is None if is_disturbed else verdict.speedup < 1
    verdict.save(tmp_path / "run.json")
    assert command("report", tmp_path / "run.json", "-o", tmp_path / "a.html").returncode == 0


def test_extensions_of_one_name_compile_apart(judge):
    bodies = ("x[n] < 0 ? 0 : x[n]", "x[n]", "undeclared")
    good, copy, broken = judge.map((RELU, model_new(CALLS_RELU, top=INLINE % b)) for b in bodies)
    assert good.ok, good
    assert copy.status == "wrong"
    assert (broken.status, broken.cause) == ("failed", "compile")
    assert "main.cpp:1:" in broken.reason
    assert "undeclared" in broken.reason
    assert "was not declared" in broken.log


@pytest.mark.slow
def test_a_solutions_own_cxx_sources(judge, platform):
    sources = {
        "main.cpp": '#include <torch/extension.h>\n#include "inner/add.h"\n'
        'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &add); }',
        "inner/add.h": "void add(at::Tensor x, at::Tensor y, double a, at::Tensor out) {"
        " at::add_out(out, x, y, a); }",
    }
    spec = {"language": "cpp", "binding": "torch", "destination_passing_style": True}
    assert judge(SCALED | {"workloads": [workload(3)]}, solution_json(sources, **spec)).ok


def test_it_outlives_a_solution_that_kills_its_parents(judge):
    parent = model_new("os.kill(os.getppid(), 9); time.sleep(99)", top="import os, time")
    server = model_new("psutil.Process().parent().parent().kill(); 1 / 0", top="import psutil")
    assert judge(RELU, parent).cause == "crash"
    assert judge(RELU, server).cause == "error"
    assert judge(RELU, GOOD).ok


def test_nothing_accumulates_and_no_port_is_open(judge):
    def usage():
        return psutil.Process().num_fds(), len(list(Path(judge._folder.name).iterdir()))

    judge(RELU, GOOD)
    before = usage()
    verdicts = judge.map([(RELU, GOOD), (RELU, model_new("import os; os.abort()"))] * 3)
    assert [verdict.ok for verdict in verdicts] == [True, False] * 3
    assert usage() == before
    lists = model_new(
        "assert not psutil.Process().net_connections(); return x.relu()", top="import psutil"
    )
    assert judge(RELU, lists).ok


def test_closing_cancels_what_is_unfinished(tmp_path):
    with flbench.Judge("cpu", timer=None) as judge:
        futures = [judge.submit(RELU, text) for text in (hangs_with_a_child(tmp_path), GOOD)]
        wait_until((tmp_path / "ids").exists)
    assert have_ended(tmp_path)
    for future in futures:
        with pytest.raises(CancelledError):
            future.result()
    with pytest.raises(ValueError, match="closed"):
        judge(RELU, GOOD)


def test_solutions_end_with_a_program_that_is_killed(tmp_path):
    code = f"import flbench; flbench.Judge('cpu')({RELU!r}, {hangs_with_a_child(tmp_path)!r})"
    env = environment(TMPDIR=str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", code], env=env) as program:
        wait_until((tmp_path / "ids").exists)
        os.kill(program.pid, signal.SIGKILL)
    wait_until(lambda: have_ended(tmp_path))


@pytest.mark.parametrize(
    "options",
    [{"timer": "fast"}, {"timeout": 0}, {"devices": []}, {"devices": "meta"}, {"atol": -1}],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=r"timer|timeout|devices|range"):
        flbench.Judge(**options)


def test_bad_arguments_raise_at_once(judge):
    for problem, solution, words in (
        ("missing.py", GOOD, "no problem"),
        (RELU, Path("missing.py"), "no solution"),
        (RELU, None, "no solution"),
    ):
        with pytest.raises(ValueError, match=words):
            judge.submit(problem, solution)


@pytest.mark.slow
def test_many_in_a_row(platform):
    """On a GPU, each solution also waits for a new CUDA context."""
    flags = ("--device", platform, "--count", 500 if platform == "cpu" else 60)
    done = execute(sys.executable, ROOT / "scripts/judge_soak.py", *flags, timeout=3000)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_ray_example(tmp_path):
    assert importlib.util.find_spec("ray"), "`make test-all` installs Ray"
    files = {"relu.py": RELU, "good.py": GOOD, "crash.py": model_new("import os; os.abort()")}
    paths = [write_files(tmp_path, files) / name for name in files]
    env = {"RAY_ADDRESS": "local", "RAY_USAGE_STATS_ENABLED": "0"}
    done = execute(sys.executable, ROOT / "examples/ray_judge.py", *paths, env=env)
    assert done.returncode == 0, done.stderr
    assert "good.py: ok" in done.stdout
    assert "crash.py: failed: it crashed" in done.stdout

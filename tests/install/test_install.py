# SPDX-License-Identifier: Apache-2.0
"""The wheel, an install from git, and the CMake package, each used from outside the checkout."""

import json
import os
import site
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from helpers import PREFIX, QUICK, ROOT, SMALL

pytestmark = pytest.mark.skipif(
    not (PREFIX / "CMakeCache.txt").exists(), reason="needs a build folder"
)

TRAIN = """
import flbench.flagos, torch
net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU()).to("flagos")
net(torch.ones(4, device="flagos")).sum().backward()
routed = [row.op for row in flbench.routing_report() if row.variant == "optimized"]
print(flbench.__file__, *routed, sep="\\n")
"""


def run(*words, cwd, **extra):
    hidden = ("PYTHONPATH", "FLBENCH_", "MAKE", "MFLAGS")
    env = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    words = [str(word) for word in words]
    done = subprocess.run(
        words, cwd=cwd, env=env | extra, capture_output=True, text=True, timeout=7200
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_environment(folder, *options):
    run(sys.executable, "-m", "venv", *options, folder, cwd=folder)
    return folder


def assert_main_job_runs(home):
    run(home / "bin/flbench", "run", "gelu", *SMALL, *QUICK, "--json", "run.json", cwd=home)
    report = json.loads((home / "run.json").read_text())
    assert [result["status"] for result in report["results"]] == ["ok"] * 3
    assert "gelu" in run(
        home / "bin/flbench", "compare-runs", "run.json", "run.json", "--format", "json", cwd=home
    )
    location, *routed = run(home / "bin/python", "-c", TRAIN, cwd=home).splitlines()
    assert Path(location).is_relative_to(home)
    assert routed == ["gelu", "gelu_backward"]


def assert_own_kernels_run(home):
    command = home / "bin/flbench"
    for name in ("in_cpp.cpp", "in_python.py"):
        run(command, "new", name, "--op", "silu", cwd=home)
    kernels = ("--kernel", "in_cpp.cpp", "--kernel", "in_python.py", "--platform", "cpu")
    run(
        command,
        "verify",
        "silu",
        *kernels,
        *SMALL,
        "--json",
        "own.json",
        cwd=home,
        FLBENCH_CACHE_DIR="cache",
    )
    results = json.loads((home / "own.json").read_text())["results"]
    assert {"in_cpp", "in_python"} < {r["variant"] for r in results if r["status"] == "ok"}
    assert "in_python" in run(command, "report", "own.json", "-o", "-", cwd=home)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A new environment that borrows this one's PyTorch, with the wheel installed."""
    folder = new_environment(tmp_path_factory.mktemp("with wheel"), "--without-pip")
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(ROOT / "scripts/pack_wheel.sh", sys.executable, PREFIX, folder, cwd=ROOT)
    (wheel,) = folder.glob("flbench-*-py3-none-linux_*.whl")
    run(folder / "bin/python", "-m", "pip", "install", "--no-index", wheel, cwd=folder)
    return folder


@pytest.mark.alone
def test_wheel_runs_the_main_job(home):
    assert_main_job_runs(home)


def test_wheel_has_the_chapters(home):
    table = run(home / "bin/flbench", "verify", "--chapter", "4,8", "--platform", "cpu", cwd=home)
    assert table.count("optimized   1 ") == 2


def test_wheel_takes_a_users_kernels(home):
    assert_own_kernels_run(home)


def test_wheel_asks_for_the_pytorch_that_it_was_built_against(home):
    (installed,) = metadata.distributions(path=list(map(str, home.glob("lib/*/site-packages"))))
    assert installed.requires == [f"torch=={metadata.version('torch').partition('+')[0]}"]
    assert installed.entry_points.groups == {"console_scripts", "pytest11"}
    assert not [file for file in installed.files if file.suffix == ".pth"]


def test_installing_changes_nothing_for_other_programs(home):
    code = """
import sys, torch
print("flbench" in sys.modules, torch._C._get_privateuse1_backend_name())"""
    assert run(home / "bin/python", "-c", code, cwd=home).split() == ["False", "privateuseone"]


def test_wheel_gives_pytest_its_fixture_and_no_pytorch_until_that_is_used(home, tmp_path):
    (tmp_path / "test_kernel.py").write_text("""
import sys
def test_unrelated():
    assert not {"torch", "flbench"} & set(sys.modules)
def test_negation(bench):
    import torch
    bench(torch.neg, torch.randn(8), reference=torch.neg)
""")
    command = (home / "bin/python", "-m", "pytest", "--flbench-verify-only")
    env = {"PYTHONPATH": str(Path(pytest.__file__).parents[1])}
    assert "2 passed" in run(*command, "--flbench-json", "run.json", cwd=tmp_path, **env)
    assert len(json.loads((tmp_path / "run.json").read_text())["results"]) == 1
    named = ("-p", "flbench.pytest_plugin", "-k", "unrelated")
    assert "1 passed" in run(*command, *named, cwd=tmp_path, **env)


def test_libtorch_example(home):
    code = "import flbench; print(flbench.cmake_prefix_path, end='')"
    prefix = run(home / "bin/python", "-c", code, cwd=home)
    options = (f"-DCMAKE_PREFIX_PATH={prefix}", f"-DFLBENCH_PYTHON={home}/bin/python")
    run("cmake", "-S", ROOT / "examples/libtorch", "-B", "example", *options, cwd=home)
    run("cmake", "--build", "example", cwd=home)
    before, after, *kernels = run(home / "example/train", cwd=home).splitlines()
    assert float(after.split()[-1]) < float(before.split()[-1]) / 5
    assert {"gelu optimized 101", "gelu baseline 1", "cross_entropy_backward optimized 100"} <= set(
        kernels
    )


@pytest.mark.slow
def test_install_from_git(tmp_path):
    """As a user would: pip downloads PyTorch and compiles the last commit."""
    run(new_environment(tmp_path) / "bin/pip", "install", f"git+{ROOT.as_uri()}", cwd=tmp_path)
    assert_main_job_runs(tmp_path)

# SPDX-License-Identifier: Apache-2.0
"""Building for MetaX, with no SDK, a damaged one, and a stand-in."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import torch

from helpers import QUICK, ROOT, SMALL, assert_refused, execute, flbench
from stand_in_sdk import COMPILER, NO_SDK, NVCC, VARIABLES, calls_to, empty_sdk, working_sdk

needs_toolkit = pytest.mark.skipif(
    NVCC is None or not torch.backends.cuda.is_built(), reason="needs nvcc and PyTorch for CUDA"
)
without_maca = pytest.mark.skipif(Path("/opt/maca").exists(), reason="the real SDK is here")


def make(*words, folder, **env):
    settings = ("PLATFORM=metax", f"BUILD={folder}", f"PYTHON={sys.executable}")
    env = NO_SDK | dict.fromkeys(("MAKEFLAGS", "MFLAGS", "MAKELEVEL"), "") | env
    return execute("make", *settings, *words, cwd=ROOT, env=env, timeout=7200)


def find_sdk(*args, **env):
    return execute(sys.executable, ROOT / "cmake/find_sdk.py", "metax", *args, env=NO_SDK | env)


def sdk_checks(**env):
    done = flbench("doctor", "--platform", "metax", "--json", env=NO_SDK | env)
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


@without_maca
def test_without_the_sdk_make_says_where_it_looked_and_builds_nothing(tmp_path):
    done = make("bench", "OP=gelu", folder=tmp_path / "build")
    assert (done.returncode, done.stdout) == (2, "")
    for word in ("MACA SDK", *VARIABLES, "/opt/maca"):
        assert word in done.stderr
    assert not (tmp_path / "build").exists()


def test_an_unknown_platform_stops_make(tmp_path):
    done = make("bench", "PLATFORM=tpu", folder=tmp_path / "build")
    assert "unknown platform 'tpu'; use cpu, cuda, metax or auto" in done.stderr
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize("first", range(len(VARIABLES)))
def test_the_first_variable_that_is_set_gives_the_root(tmp_path, first):
    env = {name: str(empty_sdk(tmp_path / name)) for name in VARIABLES[first:]}
    assert json.loads(find_sdk(**env).stdout)["root"] == env[VARIABLES[first]]


def test_the_build_and_doctor_choose_alike(tmp_path):
    roots = {name: str(empty_sdk(tmp_path / name)) for name in VARIABLES[1:]}
    other = roots["MACA_HOME"] + "/" + COMPILER
    env = roots | {"METAX_MXCC": f"{other} --verbose"}
    assert json.loads(find_sdk(**env).stdout)["compiler"] == f"{other};--verbose"
    checks = sdk_checks(**env)
    assert checks["sdk"]["found"].endswith(roots["METAX_HOME"])
    assert checks["compiler"]["found"] == other
    assert {checks[name]["status"] for name in ("sdk", "compiler", "headers", "library")} == {"ok"}


def test_a_wrong_variable_is_not_passed_over(tmp_path):
    env = {"METAX_PATH": str(tmp_path / "gone"), "MACA_PATH": str(empty_sdk(tmp_path / "sdk"))}
    assert_refused(find_sdk(**env), "METAX_PATH", "gone")
    assert sdk_checks(**env)["sdk"]["status"] == "failed"


def test_each_missing_part_is_named(tmp_path):
    env = {"METAX_PATH": str(empty_sdk(tmp_path))}
    parts = {"library": "libruntime_cu.so", "headers": "cuda_runtime.h", "compiler": "cucc"}
    for name in parts.values():
        next(tmp_path.rglob(name)).unlink()
        assert_refused(find_sdk(**env), name, str(tmp_path))
    checks = sdk_checks(**env)
    for check, name in parts.items():
        assert checks[check]["status"] == "failed"
        assert name in checks[check]["found"]


def test_a_cpu_pytorch_cannot_be_built_against(tmp_path):
    done = find_sdk("--torch", tmp_path, METAX_PATH=str(empty_sdk(tmp_path / "sdk")))
    assert_refused(done, "forwarding to stock kernels", "MetaX's build of PyTorch")


def assert_compiled_as_metax(sdk):
    for words in calls_to(sdk):
        assert {"-std=c++17", "-O3", "-fPIC", "-DUSE_MACA"} <= set(words)
        assert {"-DFLBENCH_GPU_LANES=64", "-DFLBENCH_GPU_PTX=0"} <= set(words)
        for folder in ("tools/cu-bridge/include", "include", "include/mcr"):
            assert {f"-I{sdk / folder}", str(sdk / folder)} & set(words)


@needs_toolkit
def test_the_wiring(tmp_path):
    sdk, build = working_sdk(tmp_path / "sdk"), tmp_path / "build"
    done = make("configure", folder=build, MACA_PATH=str(sdk))
    assert done.returncode == 0, done.stderr
    gelu = build / "gpu_objects/ops_optimized/activation/gelu.cu.o"
    stale = {"MACA_PATH": "/opt/maca-2", "CUCC_PATH": "/opt/maca-2/tools/cu-bridge"}
    assert "MACA_PATH" in execute(sdk / COMPILER, "--version", env=stale).stderr
    done = execute("ninja", "-C", build, gelu, "flbench_testbed_gpu_objects_compiled", env=stale)
    assert done.returncode == 0, done.stdout
    assert_compiled_as_metax(sdk)
    assert b"metax\0" in gelu.read_bytes()

    commands = execute("ninja", "-C", build, "-t", "commands", "all").stdout.splitlines()
    kernels = [*ROOT.glob("ops_*/**/*.cu"), *ROOT.glob("harness/**/*.cu")]
    kernels = [path for path in kernels if not path.name.endswith("_ptx.cu")]
    for tree in ("ops_baseline", "ops_optimized"):
        both = (ROOT / tree).rglob("*.cpp")
        kernels += [path for path in both if not path.stem.endswith(("_cpu", "_aten"))]
    assert sum(str(sdk / COMPILER) in command for command in commands) == len(kernels)
    assert not any("nvcc" in command or "cudart" in command for command in commands)
    links = [command for command in commands if re.search(r"-o lib/\S+_gpu\.so", command)]
    assert len({name for link in links for name in re.findall(r"\S+\.cu\.o", link)}) == len(kernels)
    for part in ("lib/libruntime_cu.so", "tools/cu-bridge/lib", "mxgpu_llvm/lib"):
        assert all(str(sdk / part) in link for link in links)
    host = [
        command for command in commands if "flbench_backends.dir" in command and " -c " in command
    ]
    assert host
    assert all("-DUSE_MACA" in command for command in host)


@pytest.mark.slow
@needs_toolkit
@pytest.mark.skipif(Path("/dev/mxcd").exists(), reason="the real card is here")
def test_end_to_end(tmp_path):
    sdk, build = working_sdk(tmp_path / "sdk"), tmp_path / "build"
    env = NO_SDK | {"METAX_PATH": str(sdk)}
    runs = tmp_path / "runs"
    done = make("bench", "OP=gelu", f"ARGS=--out-dir {runs}", folder=build, **env)
    assert "platform 'metax' is unavailable: no MetaX driver" in done.stderr, done.stderr
    assert (done.returncode, done.stdout, list(runs.glob("*"))) == (2, "", [])

    def run(*args):
        path = os.pathsep.join([str(build / "python"), os.environ.get("PYTHONPATH", "")])
        return execute(build / "bin/flbench", *args, cwd=tmp_path, env=env | {"PYTHONPATH": path})

    checks = json.loads(run("doctor", "--platform", "metax", "--json").stdout)["checks"]
    status = {check["name"]: check["status"] for check in checks}
    assert {status[name] for name in ("sdk", "compiler", "headers", "library", "build")} == {"ok"}
    assert status["driver"] == "failed"
    assert_refused(run("run", "gelu", "--platform", "cuda"), "unavailable")

    # A user's kernel is compiled as the build's are, and loads. The CPU platform still works.
    assert run("new", "mine", "--op", "silu", "--platform", "metax").returncode == 0
    library = run("build", "mine.cu").stdout.strip()
    assert b"metax\0" in Path(library).read_bytes()
    assert_compiled_as_metax(sdk)
    done = run("run", "gelu", *SMALL, *QUICK, "--plugin", library, "--json", "-")
    assert json.loads(done.stdout)["environment"]["platform"] == "cpu"

    # With something in place of the driver's node, it is the card that is found wanting.
    manifest = build / "share/flbench/metax.yml"
    manifest.write_text(manifest.read_text().replace("/dev/mxcd", "/dev/null"))
    done = run("run", "gelu", "--platform", "metax")
    assert_refused(done, "unavailable")
    assert "no GPU is visible" in done.stderr or "32 lanes" in done.stderr

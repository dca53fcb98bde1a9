# SPDX-License-Identifier: Apache-2.0
"""Which PyTorch a build takes, what it says of it, and which ones it then loads beside."""

import re
import sys
from pathlib import Path

import pytest
import torch

from helpers import PREFIX, ROOT, SMALL, execute, measure, python

RELEASES = ROOT / "cmake/torch_releases.cmake"


@pytest.fixture
def cmake(save):
    def run(code):
        script = f'cmake_minimum_required(VERSION 3.25)\ninclude("{RELEASES}")\n{code}'
        done = execute("cmake", "-P", save(script, "script.cmake"))
        return done.returncode, " ".join(done.stderr.split())

    return run


@pytest.mark.parametrize("version", ["2.11.0+cu130", "2.16.0", "2.16.1+cpu"])
def test_a_tested_release_is_taken_in_silence(cmake, version):
    assert cmake(f"flbench_check_torch({version} python)") == (0, "")


@pytest.mark.parametrize("version", ["2.10.0", "2.14.0+cpu", "2.17.0.dev20270101", "3.0.0"])
def test_an_untested_release_is_named(cmake, version):
    status, message = cmake(f"flbench_check_torch({version} python)")
    assert status == 0
    assert f"PyTorch {version} has not been tested" in message


def test_an_old_release_is_refused(cmake):
    status, message = cmake("flbench_check_torch(2.9.1+cpu python)")
    assert status != 0
    assert "has PyTorch 2.9.1+cpu, and flbench needs 2.10" in message


@pytest.mark.parametrize(
    ("built", "found", "fits"),
    [
        ("2.11.0+cu130", "2.11.0+cpu", True),
        ("2.11.0+cu130", "2.11.0+cu128", True),
        ("2.11.0+cpu", "2.11.0", True),
        ("2.11.0+cu130", "2.11.1+cu130", False),
        ("2.11.0+cu130", "2.11.0+metax3.2", False),
        ("2.10.0+metax3.2", "2.10.0+metax3.2", True),
        ("2.10.0+metax3.2", "2.10.0+cpu", False),
        ("2.12.0a0+git1234567", "2.12.0a0+git7654321", False),
    ],
)
def test_builds_of_pytorch_that_share_an_abi(cmake, built, found, fits):
    _, pattern = cmake(f'flbench_compatible_torch(pattern {built})\nmessage("${{pattern}}")')
    assert bool(re.match(pattern, found)) == fits


@pytest.mark.skipif(
    not re.search(r"\+(cpu|cu\d+)$", torch.__version__), reason="not one of PyTorch's own builds"
)
def test_the_package_imports_beside_another_build_of_its_release():
    other = torch.__version__.partition("+")[0] + "+cu999"
    done = python(f"import torch; torch.__version__ = {other!r}; import flbench")
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif("+cu" not in torch.__version__, reason="not a CUDA build of PyTorch")
def test_the_command_runs_beside_a_cpu_build_and_records_it(tmp_path):
    """This PyTorch stands in for one, under that tag and without its CUDA libraries."""
    execute(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    (packages,) = tmp_path.glob("lib/python*/site-packages")
    real, version = Path(torch.__file__).parent, torch.__version__.partition("+")[0] + "+cpu"
    (packages / "torch/lib").mkdir(parents=True)
    (packages / "torch/__init__.py").touch()
    (packages / "torch/version.py").write_text(f"__version__ = '{version}'\n")
    (packages / "nvidia").symlink_to(real.parent / "nvidia")
    for library in (real / "lib").iterdir():
        if "cuda" not in library.name:
            (packages / "torch/lib" / library.name).symlink_to(library)
    env = {"FLBENCH_PYTHON": str(tmp_path / "bin/python")}
    run = measure("gelu", *SMALL, command="verify", env=env)
    assert (run["environment"]["torch"], run["environment"]["platform"]) == (version, "cpu")


def test_nothing_links_what_a_cpu_build_of_pytorch_lacks():
    programs = [*PREFIX.glob("lib/*.so"), *PREFIX.glob("libexec/flbench-*")]
    needed = re.findall(r"NEEDED.*\[(.*)\]", execute("readelf", "--dynamic", *programs).stdout)
    assert "libtorch_cpu.so" in needed
    assert not [name for name in needed if re.search(r"(c10|torch)_cuda|cudart|cublas", name)]


@pytest.fixture
def wheel_metadata(tmp_path):
    """Calls the build's hooks in a new environment, whose packages are only said to be there."""
    execute(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    (packages,) = tmp_path.glob("lib/python*/site-packages")
    overlay = tmp_path / "overlay"
    overlay.mkdir()
    # pip's isolation: a sitecustomize on PYTHONPATH takes the environment's packages off the path.
    (overlay / "sitecustomize.py").write_text(f"import sys; sys.path.remove({str(packages)!r})")

    def call(installed, is_isolated):
        for name, version in installed.items():
            record = packages / f"{name.replace('-', '_')}-{version}.dist-info"
            record.mkdir()
            (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        code = """
import sys; sys.path.append("cmake")
import wheel_metadata as hooks
print(hooks.get_requires_for_dynamic_metadata({}) or hooks.dynamic_metadata({}, {}))"""
        env = {"PYTHONPATH": str(overlay) if is_isolated else ""}
        return execute(tmp_path / "bin/python", "-B", "-c", code, env=env, cwd=ROOT)

    return call


@pytest.mark.parametrize("is_isolated", [False, True])
@pytest.mark.parametrize(
    ("version", "required"), [("2.16.0+cu132", "2.16.0"), ("2.10.0+metax3.2", "2.10.0+metax3.2")]
)
def test_pip_keeps_the_users_pytorch(wheel_metadata, version, required, is_isolated):
    done = wheel_metadata({"torch": version}, is_isolated)
    assert done.stdout.strip() == str({"dependencies": [f"torch=={required}"]})


def test_pip_downloads_pytorch_for_a_user_who_has_none(wheel_metadata):
    assert "torch==2.11.0" in wheel_metadata({}, is_isolated=True).stdout


def test_an_installer_that_hides_the_users_packages_is_stopped(wheel_metadata):
    done = wheel_metadata({"scikit-build-core": "1.2"}, is_isolated=False)
    assert done.returncode != 0
    assert "pip install --no-build-isolation ." in done.stderr

# SPDX-License-Identifier: Apache-2.0
"""`flbench doctor`, and the manifests that it reads."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from helpers import PREFIX, QUICK, SMALL, assert_refused, execute, flbench, measure

TORCH = Path(torch.__file__).parents[1]

# As a project that runs its CI in containers writes one: no name, and keys that are not ours.
FOREIGN = """
display_name: Rack of eight
setup_script: ci/enter.sh
setup_platform: metax
ci_image: registry.example/kernels:7
runner_labels: [rack-a]
container_volumes: []
container_options: >-
  --ipc=host
  --shm-size=8g
timeout_minutes: 45
wheel_artifact_name: wheel
paths_watch: [vendor/]
integration_environment: {TORCH_ALLOW_TF32_CUBLAS_OVERRIDE: "0"}
environment_check:
  torch_version_prefix: "2.10.0+cpu"
  cuda_devices: {exactly: 8}
"""

# Stands in for a library that trades precision for speed when a variable tells it to.
COARSE_PRODUCTS = """
import os
if os.environ.get("COARSE") == "1":
    import torch
    exact = torch.Tensor.__matmul__
    cut = lambda x: x.half().float() if x.dtype == torch.float32 else x
    torch.Tensor.__matmul__ = lambda a, b: exact(cut(a), cut(b))
"""


def doctor(*args, **env):
    done = flbench("doctor", "--json", *args, env=env)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert report["ok"] == all(check["status"] != "failed" for check in report["checks"])
    assert done.returncode == (0 if report["ok"] else 2)
    for check in report["checks"]:
        assert bool(check["mend"]) == (check["status"] in ("failed", "warning"))
    return report


def named(report, name):
    return [check for check in report["checks"] if check["name"] == name]


def statuses(report, *names):
    return [check["status"] for name in names for check in named(report, name)]


def test_a_sound_platform(platform):
    report = doctor("--platform", platform)
    assert (report["platform"], report["ok"]) == (platform, True)
    assert statuses(report, "flagos_devices", "fp32_matmul", "worker", "kernel") == ["ok"] * 4


def test_checks_that_hold(save):
    checks = {
        "torch_version_prefix": torch.__version__[:4],
        "torch_path_prefix": str(TORCH),
        "torch_path_forbidden": ["/nowhere/"],
        "flagos_devices": {"at_least": 1},
        "cuda_devices": {"exactly": torch.cuda.device_count()},
        "cuda_available": torch.cuda.is_available(),
        "triton_backend": "nvidia",
        "require_imports": ["json"],
    }
    pytest.importorskip("triton")
    report = doctor("--platform", "cpu", "--manifest", save({"environment_check": checks}))
    assert statuses(report, *checks) == ["ok"] * len(checks)


def test_every_check_runs_though_others_fail(save, tmp_path):
    save("import os; os.abort()", "crashes.py")
    save("print('{\"probed\": 1}'); raise SystemExit(3)", "leaves.py")
    checks = {
        "torch_version_prefix": "1.",
        "torch_path_prefix": "/nowhere/",
        "torch_path_forbidden": [str(TORCH)],
        "flagos_devices": {"exactly": 0},
        "cuda_devices": {"at_least": 99},
        "cuda_available": not torch.cuda.is_available(),
        "triton_backend": "abacus",
        "require_imports": ["crashes", "leaves", "x; import os", "json"],
    }
    manifest = save({"environment_check": checks})
    report = doctor("--platform", "cpu", "--manifest", manifest, PYTHONPATH=str(tmp_path))
    assert statuses(report, *checks) == ["failed"] * 10 + ["ok"]
    assert "crashed" in named(report, "require_imports")[0]["found"]


def test_another_projects_manifest_is_laid_over_ours(save):
    report = doctor("--manifest", save(FOREIGN, "rack.yml"))
    assert (report["platform"], report["display_name"]) == ("metax", "Rack of eight")
    assert statuses(report, "manifest", "torch_version_prefix") == ["ok", "failed"]
    assert "exactly 8" in named(report, "cuda_devices")[0]["found"]
    assert "/dev/mxcd" in named(report, "driver")[0]["found"]
    assert not named(report, "flagos_devices")


def test_a_cpu_pytorch_is_said_to_lack_the_stock_kernels(save, tmp_path):
    (tmp_path / "torch").mkdir()
    fake = "from unittest.mock import Mock\n__version__ = '2.10.0+cpu'\nbackends = Mock()\n"
    save(fake + "backends.cuda.is_built = bool", "torch/__init__.py")
    report = doctor("--platform", "metax", PYTHONPATH=str(tmp_path))
    (check,) = named(report, "stock_kernels")
    assert check["status"] == "failed"
    assert "2.10.0+cpu is a CPU build" in check["found"]
    assert "MetaX's libtorch" in check["found"]
    assert statuses(report, "fp32_matmul", "worker", "kernel") == ["skipped"] * 3


@pytest.mark.slow
def test_precision_is_measured(save, tmp_path):
    save(COARSE_PRODUCTS, "sitecustomize.py")
    env = {"PYTHONPATH": str(tmp_path), "COARSE": "1"}

    def report(pins):
        manifest = save({"integration_environment": pins, "environment_check": {}})
        return doctor("--platform", "cpu", "--manifest", manifest, **env)

    assert statuses(report({}), "fp32_matmul") == ["failed"]
    pinned = report({"COARSE": "0"})
    assert statuses(pinned, "fp32_matmul", "fp32_matmul_unpinned") == ["ok", "warning"]
    assert "export COARSE=0" in named(pinned, "fp32_matmul_unpinned")[0]["mend"]


@pytest.mark.gpu
def test_an_inherited_tf32_override_is_found_and_cancelled():
    report = doctor("--platform", "cuda", TORCH_ALLOW_TF32_CUBLAS_OVERRIDE="1")
    assert statuses(report, "fp32_matmul", "fp32_matmul_unpinned") == ["ok", "warning"]


@pytest.mark.gpu
def test_an_nvidia_card_does_not_pass_for_metax():
    (check,) = named(doctor("--platform", "metax"), "device")
    assert check["status"] == "failed"
    assert "32 lanes" in check["found"]


def test_a_new_platform_with_no_python(save):
    text = """
display_name: "Acme\\e[31m"
host_device: cuda
lanes: 16
routing_conf: absent.conf
discovery: {driver_node: /dev/null, pytorch: Acme's PyTorch}
owner: platform team
"""
    manifest = save(text, "acme.yml")
    done = flbench("doctor", "--manifest", manifest, env={"FLBENCH_PYTHON": "/nowhere/python"})
    assert done.returncode == 2
    assert "\x1b" not in done.stdout
    lines = {line.split()[1]: line.split()[0] for line in done.stdout.splitlines()[1:]}
    assert (lines["manifest"], lines["driver"]) == ("warning", "ok")
    assert {lines["routing_conf"], lines["build"], lines["pytorch"]} == {"failed"}
    assert "make PLATFORM=acme" in done.stdout


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("environment_check:\n  gpu_count: 8", ["line 2", "gpu_count", "unknown check"]),
        ("environment_check: {cuda_devices: {at_most: 8}}", ["at_most", "exactly"]),
        ("environment_check: {cuda_devices: {exactly: 8, at_least: 1}}", ["one bound"]),
        ("environment_check: {cuda_devices: {exactly: -1}}", ["not a count"]),
        ("environment_check: {cuda_devices: 8}", ["not a mapping"]),
        ("environment_check: {cuda_available: perhaps}", ["true or false"]),
        ("environment_check: {require_imports: numpy}", ["not a list"]),
        ("environment_check: {torch_path_prefix: ''}", ["is empty"]),
        ("enviroment_check: {}", ["write environment_check"]),
        ("cuda_available: true", ["indent it"]),
        ("lanes: 32\nlanes: 64", ["line 2", "twice"]),
        ("capabilities: [tma, warp]", ["'warp'", "cluster"]),
        ("integration_environment: {A=B: 1}", ["cannot name a variable"]),
        ("host_device: cuda", ["has no display_name"]),
        ("lanes: [32", ["fix the YAML"]),
        ("- cpu", ["not a mapping"]),
        ("lanes: 1\n---\nlanes: 2", ["2 YAML documents"]),
        ("", ["0 YAML documents"]),
        ("[" * 5000, ["fix the YAML"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_manifest(save, text, words):
    assert_refused(flbench("doctor", "--manifest", save(text, "bad.yml")), "bad.yml", *words)


def test_bad_arguments(tmp_path):
    assert_refused(flbench("doctor", "--manifest", tmp_path / "absent.yml"), "absent.yml")
    assert_refused(flbench("doctor", "--platform", "../cpu"), "cpu, cuda, metax or auto")


@pytest.mark.alone
def test_a_worker_gets_its_pins_and_capabilities_from_the_manifest(save, tmp_path):
    tree = tmp_path / "tree"
    for folder in ("bin", "libexec", "lib", "share", "python"):
        ignored = shutil.ignore_patterns("libemulated*", "libgallery*", "portable.so")
        shutil.copytree(PREFIX / folder, tree / folder, ignore=ignored)
    manifest = tree / "share/flbench/cpu.yml"
    text = manifest.read_text().replace("[avx2, avx512]", "[]")
    manifest.write_text(
        text.replace("environment:\n", "environment:\n  ATEN_CPU_CAPABILITY: default\n")
    )
    case = ("gelu", "--platform", "cpu", *SMALL, *QUICK)
    done = execute(tree / "bin/flbench", "run", *case, "--json", "-")
    found = json.loads(done.stdout)["environment"]
    assert (found["cpu_capability"], found["capabilities"]) == ("DEFAULT", "none")
    assert (
        measure(*case)["environment"]["cpu_capability"] == torch.backends.cpu.get_cpu_capability()
    )

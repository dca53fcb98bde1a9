# SPDX-License-Identifier: Apache-2.0
"""The script that maps changed paths to the platforms that CI must run."""

import json
import sys

import pytest
import yaml

from helpers import ROOT, execute

SCRIPT = ROOT / "scripts/affected_platforms.py"
ALL = ["cpu", "cuda", "metax"]


def affected(*args, piped=""):
    done = execute(sys.executable, SCRIPT, "--json", *args, input=piped)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("paths", "platforms"),
    [
        (["backends/platforms/metax.yml"], ["metax"]),
        (["./backends/platforms/backends_cuda.conf"], ["cuda"]),
        (["ops_optimized/softmax/softmax_cpu.cpp", "ops_optimized/common/cpu/rows.h"], ["cpu"]),
        (["harness/testbed/gpu_cuda.cpp"], ["cuda", "metax"]),
        (["backends/platforms/metax.yml", "harness/testbed/cpu.cpp"], ["cpu", "metax"]),
        (["ops_optimized/softmax/softmax_gpu.cu"], ALL),
        (["ops_optimized/activation/gelu.cpp"], ALL),
        (["backends/platforms/metax.yml", "ops_spec/activation/gelu.cpp"], ALL),
        (["backends/platforms/metax.yml.orig"], ALL),
        (["tests/emulator_notes"], ALL),
        (["tests/emulator/../helpers.py"], ALL),
        ([], ALL),
    ],
)
def test_selection(paths, platforms):
    assert affected(*paths) == platforms


@pytest.mark.parametrize("end", ["\n", "\r\n", "\0"])
def test_piped_paths(end):
    assert affected(piped=f"examples/tutorial/a b.cu{end}examples/tutorial/é.cu{end}") == ["cuda"]


def test_every_pattern_matches_a_file():
    for manifest in (ROOT / "backends/platforms").glob("*.yml"):
        for pattern in yaml.safe_load(manifest.read_text())["paths_watch"]:
            assert any(ROOT.glob(pattern.replace("/*", "/**/*"))), pattern


def test_a_damaged_manifest_is_an_error(save, tmp_path):
    save("paths_watch: vendor/", "acme.yml")
    done = execute(sys.executable, SCRIPT, "--manifests", tmp_path, "README.md")
    assert (done.returncode, done.stdout) == (2, "")
    assert "acme.yml" in done.stderr

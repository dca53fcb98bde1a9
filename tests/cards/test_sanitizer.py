# SPDX-License-Identifier: Apache-2.0
import re
import shutil
import sys

import pytest

from helpers import ROOT, execute

TOUR = ROOT / "tests/support/kernel_tour.py"


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
@pytest.mark.parametrize("stage", re.findall(r"^def tour_(\w+)", TOUR.read_text(), re.MULTILINE))
@pytest.mark.parametrize("tool", ["racecheck", "memcheck", "synccheck"])
def test_kernels_are_clean(tool, stage):
    watch = ("compute-sanitizer", f"--tool={tool}", "--error-exitcode=1")
    # Without the cache each tensor is an allocation of its own, whose ends the tool knows.
    env = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "FLAGOS_STRICT": "0"}
    done = execute(*watch, "--kernel-name", "kns=flbench", sys.executable, TOUR, stage, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ran:" in done.stdout

# SPDX-License-Identifier: Apache-2.0
import shutil
import sys

import pytest

from helpers import ROOT, execute


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_kernels_are_clean(tool):
    watch = (
        "compute-sanitizer",
        "--tool",
        tool,
        "--error-exitcode",
        1,
        "--kernel-name",
        "kns=flbench",
    )
    # Without the cache each tensor is an allocation of its own, whose ends the tool knows.
    env = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    done = execute(*watch, sys.executable, ROOT / "tests/support/kernel_tour.py", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ran:" in done.stdout

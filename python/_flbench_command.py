# SPDX-License-Identifier: Apache-2.0
"""The `flbench` command of an installed wheel. It is outside the package, which imports PyTorch."""

import os
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    program = Path(__file__).parent / "flbench/_tree/bin/flbench"
    if not os.environ.get("FLBENCH_PYTHON"):
        os.environ["FLBENCH_PYTHON"] = sys.executable
    os.execv(program, ["flbench", *sys.argv[1:]])

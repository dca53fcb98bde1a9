# SPDX-License-Identifier: Apache-2.0
"""Tells scikit-build-core which PyTorch a wheel is built against, and so depends on.

That is the user's own, so that installing flbench never replaces it. locate_torch.cmake finds the
same one.
"""

import re
import subprocess
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_OFFICIAL_TAG = re.compile(r"\+(cpu|cu\d+|rocm[\d.]+|xpu)$")
_CANNOT_SEE = """\
flbench is built against your PyTorch, and this build environment has none. To build against yours:

    pip install torch scikit-build-core
    pip install --no-build-isolation .
"""


def _version_of(package: str, *flags: str) -> str:
    """Empty if this Python has no such package."""
    code = f"from importlib.metadata import version; print(version({package!r}))"
    done = subprocess.run([sys.executable, *flags, "-c", code], capture_output=True, text=True)
    return done.stdout.strip()


def _torch_version() -> str:
    """pip hides the user's packages from a build by PYTHONPATH, which -E sets aside."""
    return _version_of("torch") or _version_of("torch", "-E")


def get_requires_for_dynamic_metadata(_settings: Mapping[str, Any]) -> list[str]:
    """A PyTorch is downloaded only for a user who is known to have none."""
    if _torch_version():
        return []
    # Other installers build in a virtual environment, which says nothing of the user's.
    if _version_of("scikit-build-core", "-E"):
        sys.exit(_CANNOT_SEE)
    groups = tomllib.loads(Path("pyproject.toml").read_text())["dependency-groups"]
    return list(groups["torch"])


def dynamic_metadata(_settings: Mapping[str, Any], _project: Mapping[str, Any]) -> dict[str, Any]:
    return {"dependencies": [f"torch=={_OFFICIAL_TAG.sub('', _torch_version())}"]}

# SPDX-License-Identifier: Apache-2.0
"""Loads libflbench, which defines torch.ops.flbench, and calls its C interface."""

import ctypes
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.compiler.config

PACKAGE = Path(__file__).resolve().parent
# A wheel has the tree inside the package; a build has the package inside the tree.
PREFIX = PACKAGE / "_tree" if (PACKAGE / "_tree").is_dir() else PACKAGE.parents[1]


def _build_record() -> dict[str, str]:
    try:
        record: dict[str, str] = json.loads((PREFIX / "share/flbench/build.json").read_text())
    except FileNotFoundError:
        raise ImportError(
            f"{PREFIX} holds no build of flbench; run `make`, then set PYTHONPATH=build/python"
        ) from None
    if not re.match(record["compatible_torch"], torch.__version__):
        raise ImportError(
            f"flbench was built against PyTorch {record['torch']} and this is "
            f"{torch.__version__}; install that PyTorch, or rebuild flbench with this Python"
        )
    return record


_BUILD = _build_record()
VERSION = _BUILD["flbench"]

# torch.compile's cached graphs name our backward operators, which another build may not have.
torch.compiler.config.cache_key_tag += f"flbench-{VERSION}-{_BUILD['commit']}"

LIBRARY = str(PREFIX / "lib/libflbench.so")
HARNESS_LIBRARY = str(PREFIX / "lib/libflbench_harness.so")


def json_interface(entry: Any) -> Callable[..., Any]:
    """Wraps a C function that takes a name and JSON, and gives JSON."""
    entry.argtypes = [ctypes.c_char_p, ctypes.c_char_p]
    entry.restype = ctypes.c_char_p

    def call(function: str, argument: object = None) -> Any:
        """Raises ValueError for bad input, and RuntimeError for anything else."""
        reply = json.loads(entry(function.encode(), json.dumps(argument).encode()))
        if "bad_input" in reply:
            raise ValueError(reply["bad_input"])
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["value"]

    return call


_library = ctypes.CDLL(LIBRARY)
call = json_interface(_library.flbench_call)
ask_spec = json_interface(_library.flbench_spec_call)

# SPDX-License-Identifier: Apache-2.0
"""harness/testbed/cupti.h against the headers of the CUPTI that PyTorch's wheel brings."""

import shutil
import sysconfig
from pathlib import Path

import pytest

from helpers import ROOT, execute

HEADERS = sorted(Path(sysconfig.get_path("purelib")).glob("nvidia/*/include/cupti.h"))
NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
TIMES = {"kind": "kind", "start": "start", "end": "end", "correlation": "correlationId"}
FIELDS = {
    ("KernelRecord", "CUpti_ActivityKernel9"): {**TIMES, "name": "name"},
    ("MemoryRecord", "CUpti_ActivityMemcpy5"): TIMES,
    ("MemoryRecord", "CUpti_ActivityMemset4"): TIMES,
    ("ApiCall", "CUpti_CallbackData"): {
        "site": "callbackSite",
        "function": "functionName",
        "arguments": "functionParams",
        "error": "functionReturnValue",
        "correlation": "correlationId",
    },
}
CONSTANTS = {
    "DRIVER_API": "CUPTI_CB_DOMAIN_DRIVER_API",
    "RUNTIME_API": "CUPTI_CB_DOMAIN_RUNTIME_API",
    "API_ENTER": "CUPTI_API_ENTER",
    "API_EXIT": "CUPTI_API_EXIT",
    "MEMCPY": "CUPTI_ACTIVITY_KIND_MEMCPY",
    "MEMSET": "CUPTI_ACTIVITY_KIND_MEMSET",
    "CONCURRENT_KERNEL": "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL",
    "FLUSH_FORCED": "CUPTI_ACTIVITY_FLAG_FLUSH_FORCED",
}


def newest(record: str, header: str) -> str:
    """CUpti_ActivityKernel10 for CUpti_ActivityKernel9, if the header has got that far."""
    stem = record.rstrip("0123456789")
    return next((f"{stem}{n}" for n in range(30, 0, -1) if f"}} {stem}{n};" in header), record)


@pytest.mark.skipif(not HEADERS or not NVCC, reason="no CUPTI headers, or no CUDA Toolkit")
def test_the_records_and_constants_are_nvidias(tmp_path: Path) -> None:
    folder = HEADERS[-1].parent
    header = (folder / "cupti_activity.h").read_text()
    claims = [f"{ours} == int({theirs})" for ours, theirs in CONSTANTS.items()]
    claims.append("CUPTI_API_VERSION < UNKNOWN_VERSION")
    for (ours, theirs), fields in FIELDS.items():
        for record in {theirs, newest(theirs, header)}:
            for field, name in fields.items():
                claims.append(f"offsetof({ours}, {field}) == offsetof({record}, {name})")
                claims.append(f"sizeof({ours}::{field}) == sizeof({record}::{name})")
    source = tmp_path / "layout.cpp"
    source.write_text(
        '#include <cupti.h>\n#include "harness/testbed/cupti.h"\n'
        "using namespace flbench::harness::cupti;\n"
        + "".join(f"static_assert({claim});\n" for claim in claims)
    )
    done = execute(NVCC, "-c", source, "-o", tmp_path / "layout.o", "-I", folder, "-I", ROOT)
    assert done.returncode == 0, done.stderr

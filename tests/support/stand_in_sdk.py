# SPDX-License-Identifier: Apache-2.0
"""A folder laid out as the MACA SDK, whose compiler hands over to nvcc."""

import shlex
import shutil
import subprocess
from pathlib import Path

NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
VARIABLES = ("METAX_PATH", "METAX_HOME", "MACA_PATH", "MACA_HOME")
NO_SDK = dict.fromkeys((*VARIABLES, "METAX_MXCC"), "")
COMPILER = "tools/cu-bridge/bin/cucc"

# It stops at PTX, since the objects are never run.
CUCC = """#!/usr/bin/env bash
echo "$*" >> "$(dirname "$0")/calls"
exec {nvcc} --extended-lambda -gencode=arch=compute_80,code=compute_80 -cudart=none \\
  "${{@/#-fPIC/-Xcompiler=-fPIC}}"
"""


def empty_sdk(root):
    """Every file that is looked for, and none that works."""
    for name in (COMPILER, "tools/cu-bridge/include/cuda_runtime.h", "lib/libruntime_cu.so"):
        (root / name).parent.mkdir(parents=True)
        (root / name).touch(0o755)
    for name in ("include/mcr", "tools/cu-bridge/lib", "mxgpu_llvm/lib"):
        (root / name).mkdir(parents=True)
    return root


def working_sdk(root):
    toolkit = Path(NVCC).resolve().parents[1]
    empty_sdk(root)
    (root / COMPILER).write_text(CUCC.format(nvcc=shlex.quote(NVCC)))
    headers = root / "tools/cu-bridge/include"
    shutil.rmtree(headers)
    headers.symlink_to(toolkit / "include")
    runtime = next(toolkit.glob("lib*/libcudart_static.a"))
    whole = ["-Wl,--whole-archive", runtime, "-Wl,--no-whole-archive", "-ldl", "-lrt", "-pthread"]
    output = ["-Wl,-soname,libruntime_cu.so", "-o", root / "lib/libruntime_cu.so"]
    subprocess.run(["g++", "-shared", *whole, *output], check=True)
    return root


def calls_to(root):
    """Each compilation's words."""
    return [line.split() for line in (root / COMPILER).with_name("calls").read_text().splitlines()]

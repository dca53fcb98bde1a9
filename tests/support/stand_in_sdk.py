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

# It insists on the environment that the real one gets from Torch-FL's build and MetaX's own images.
# It stops at PTX, since the objects are never run.
CUCC = """#!/usr/bin/env bash
root={root}
lacks() {{ echo "cucc: $1 does not lead to this SDK" >&2; exit 1; }}
[[ $MACA_PATH -ef $root ]] || lacks MACA_PATH
[[ $CUCC_PATH -ef $root/tools/cu-bridge ]] || lacks CUCC_PATH
[[ $PATH == "$root/tools/cu-bridge/bin:$root/bin:$root/mxgpu_llvm/bin:"* ]] || lacks PATH
[[ $LD_LIBRARY_PATH == "$root/lib:"*"$root/mxgpu_llvm/lib"* ]] || lacks LD_LIBRARY_PATH
echo "$*" >> "$(dirname "$0")/calls"
exec {nvcc} --extended-lambda -gencode=arch=compute_80,code=compute_80 -cudart=none \\
  "${{@/#-fPIC/-Xcompiler=-fPIC}}"
"""


def empty_sdk(root):
    """Every file that is looked for, and none that works."""
    for name in (COMPILER, "tools/cu-bridge/include/cuda_runtime.h", "lib/libruntime_cu.so"):
        (root / name).parent.mkdir(parents=True)
        (root / name).touch(0o755)
    for name in ("include/mcr", "tools/cu-bridge/lib", "bin", "mxgpu_llvm/bin", "mxgpu_llvm/lib"):
        (root / name).mkdir(parents=True)
    return root


def working_sdk(root):
    toolkit = Path(NVCC).resolve().parents[1]
    empty_sdk(root)
    (root / COMPILER).write_text(CUCC.format(nvcc=shlex.quote(NVCC), root=shlex.quote(str(root))))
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

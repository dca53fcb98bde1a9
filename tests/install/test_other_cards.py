# SPDX-License-Identifier: Apache-2.0
"""Every kernel compiles for the cards that the build leaves out, and its block fits them."""

import math
import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from helpers import PREFIX, execute

REGISTERS_IN_BLOCK, THREADS_IN_BLOCK, STATIC_SHARED_BYTES = 65536, 1024, 48 << 10
"""These are the same on every card. ptxas checks a launch bound against the card's own SM."""
SMALL_BLOCKS = ("thread_per_element", "block_per_row", "preprocess_kernel")
"""Kernels with no launch bound that never get over 256 threads."""


def compilations():
    """Each .cu file of the build, with nvcc's words for it up to the targets and the files."""
    for command in execute("ninja", "-C", PREFIX, "-t", "commands", "all").stdout.splitlines():
        if "/nvcc " in command and " -x cu " in command:
            words = shlex.split(command)
            first = next(i for i, word in enumerate(words) if word.endswith("/nvcc"))
            flags = words[first : words.index("-MD")]
            yield words[words.index("-c") + 1], [w for w in flags if "--generate-code" not in w]


def misfits(ptx, report):
    """Any other kernel with no launch bound may be given the largest block."""
    threads = {}
    for name, head in re.findall(r"\.entry (\w+)([^{]*)", ptx):
        threads[name] = 256 if any(part in name for part in SMALL_BLOCKS) else THREADS_IN_BLOCK
        if bound := re.search(r"\.maxntid ([\d, ]+)", head):
            threads[name] = math.prod(map(int, bound[1].split(",")))
    used = re.findall(r"entry function '(\w+)'.*?Used (\d+) registers([^\n]*)", report, re.DOTALL)
    assert len(used) == len(threads)
    for name, registers, rest in used:
        shared = sum(map(int, re.findall(r"(\d+) bytes smem", rest)))
        allocated = math.ceil(int(registers) / 8) * 8 * threads[name]
        is_too_large = threads[name] > THREADS_IN_BLOCK or allocated > REGISTERS_IN_BLOCK
        if is_too_large or shared > STATIC_SHARED_BYTES:
            yield f"{name}: {threads[name]} threads, {registers} registers, {shared} bytes"


def test_a_block_with_too_many_registers_is_found():
    ptx = ".entry free(.param .u64 p) { } .entry bound(.param .u64 p) .maxntid 256, 1, 1 { }"
    report = "".join(f"entry function '{n}'\nUsed 65 registers\n" for n in ("free", "bound"))
    assert [line.partition(":")[0] for line in misfits(ptx, report)] == ["free"]


@pytest.mark.slow
@pytest.mark.parametrize("card", ["sm_75", "sm_86", "sm_89", "sm_100", "sm_120"])
def test_every_kernel_compiles_and_fits(card, tmp_path):
    def faults(number, compilation):
        source, nvcc = compilation
        ptx = tmp_path / f"{number}.ptx"
        done = execute(*nvcc, f"-arch={card}", "-ptx", source, "-o", ptx)
        if done.returncode == 0:
            ptxas = Path(nvcc[0]).with_name("ptxas")
            done = execute(ptxas, f"-arch={card}", "-Werror", "-v", ptx, "-o", os.devnull)
        found = misfits(ptx.read_text(), done.stderr) if done.returncode == 0 else [done.stderr]
        return [f"{source}: {fault}" for fault in found]

    sources = list(compilations())
    if not sources:
        pytest.skip("needs a build folder with nvcc")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        found = [line for each in pool.map(faults, range(len(sources)), sources) for line in each]
    assert not found, "\n".join(found)

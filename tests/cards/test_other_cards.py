# SPDX-License-Identifier: Apache-2.0
"""Every kernel compiles for the cards that the build leaves out, and its launches fit them."""

import math
import os
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from helpers import PREFIX, ROOT, execute

SHARED_KIB = {75: 64, 80: 163, 86: 99, 89: 99, 100: 227, 120: 99}
"""The most that a block can have, by SM version."""
REGISTERS_IN_QUARTER, THREADS_IN_BLOCK = 16384, 1024
"""These are the same on every card. ptxas checks a launch bound against the card's own SM."""


def compilations():
    """Each .cu file of the build, with nvcc's words for it up to the targets and the files."""
    for command in execute("ninja", "-C", PREFIX, "-t", "commands", "all").stdout.splitlines():
        if "/nvcc " in command and " -x cu " in command:
            words = shlex.split(command)
            first = next(i for i, word in enumerate(words) if word.endswith("/nvcc"))
            flags = words[first : words.index("-MD")]
            yield words[words.index("-c") + 1], [w for w in flags if "--generate-code" not in w]


def limits(ptx, report):
    """Each kernel's symbol, static shared memory and largest block, as dry_run.cpp takes them."""
    entries = dict(re.findall(r"\.entry (\w+)(.*?)\n}\n", ptx, re.DOTALL))
    used = re.findall(r"entry function '(\w+)'.*?Used (\d+) registers([^\n]*)", report, re.DOTALL)
    assert len(used) == len(entries)
    for symbol, registers, rest in used:
        head, _, body = entries[symbol].partition("{")
        warps = 4 * (REGISTERS_IN_QUARTER // (32 * 8 * math.ceil(int(registers) / 8)))
        threads = min(32 * warps, THREADS_IN_BLOCK)
        if bound := re.search(r"\.maxntid ([\d, ]+)", head):
            threads = min(threads, math.prod(map(int, bound[1].split(","))))
        if body.split() == ["ret;"] and "probe" not in symbol:
            threads = 0
        yield symbol, sum(map(int, re.findall(r"(\d+) bytes smem", rest))), threads


def test_a_kernels_limits_follow_from_its_code():
    bodies = {"free": "{ trap;", "bound": ".maxntid 128, 2, 1 { trap;", "empty": "{ ret;"}
    ptx = "".join(f".entry {name}() {body}\n}}\n" for name, body in bodies.items())
    report = "".join(f"entry function '{n}'\nUsed 65 registers, 8 bytes smem\n" for n in bodies)
    assert list(limits(ptx, report)) == [("free", 8, 896), ("bound", 8, 256), ("empty", 8, 0)]


@pytest.mark.slow
@pytest.mark.parametrize("version", SHARED_KIB)
def test_every_kernel_compiles_and_fits(version, tmp_path):
    def compile_one(number, compilation):
        source, nvcc = compilation
        ptx, target = tmp_path / f"{number}.ptx", f"-arch=sm_{version}"
        done = execute(*nvcc, target, "-ptx", source, "-o", ptx)
        if done.returncode == 0:
            ptxas = Path(nvcc[0]).with_name("ptxas")
            done = execute(ptxas, target, "-Werror", "-v", ptx, "-o", os.devnull)
        assert done.returncode == 0, done.stderr
        return list(limits(ptx.read_text(), done.stderr))

    def dry_run(kernels, *stages):
        card = tmp_path / "card"
        lines = [(version, SHARED_KIB[version] << 10), *kernels]
        card.write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))
        tour = (ROOT / "tests/support/kernel_tour.py", "--dry-run", PREFIX / "lib/libdry_run.so")
        env = {"DRY_RUN_CARD": str(card), "FLAGOS_STRICT": "0"}
        return execute(sys.executable, *tour, *stages, env=env)

    sources = list(compilations())
    if not sources:
        pytest.skip("needs a build folder with nvcc")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        kernels = [k for each in pool.map(compile_one, range(len(sources)), sources) for k in each]
    done = dry_run(kernels)
    assert done.returncode == 0, done.stderr
    assert ("mma_128x128" in done.stdout.split()) == (version >= 80)
    assert "wgmma" not in done.stdout

    too_small = dry_run([(symbol, shared, 32) for symbol, shared, _ in kernels], "convolution")
    assert "cannot have" in too_small.stderr

# SPDX-License-Identifier: Apache-2.0
"""Has one flbench.Judge take many solutions in a row, of which a tenth crash or hang.

    PYTHONPATH=build/python python scripts/judge_soak.py [--count 500] [--device cpu]

It prints the latency, and the memory and descriptors of all the judge's processes near the start
and at the end. The exit status is 1 for any wrong verdict.
"""

import argparse
import os
import random
import statistics
import sys
import time
from contextlib import suppress
from pathlib import Path

import flbench

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = torch.nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(x).relu()

def get_inputs():
    return [torch.rand(64, 1024)]

def get_init_inputs():
    return [1024]
"""
FATAL = [
    ("ctypes.string_at(0)", "crash"),
    ("os._exit(0)", "crash"),
    ("os.abort()", "crash"),
    ("while True: pass", "timeout"),
    ("time.sleep(3600)", "timeout"),
]
OTHERS = [
    *[("return self.norm(x).clamp(min=0)", "")] * 4,
    ("torch.kept = torch.ones(1 << 22, device=x.device); return self.norm(x).relu()", ""),
    ("return torch.nn.functional.layer_norm(x, x.shape[1:]).relu()", "values"),
    ("return self.norm(x)", "values"),
    ("torch.Tensor.relu = torch.Tensor.abs; return self.norm(x).abs()", "trick"),
    ("return self.nrom(x)", "error"),
    ("return )", "compile"),
]


def _solution(body: str) -> str:
    return f"import ctypes, os, time\nclass ModelNew(Model):\n  def forward(self, x):\n    {body}\n"


def _usage(pid: int) -> tuple[int, int, int]:
    """The processes of a tree, their proportional memory in KiB, and their descriptors."""
    processes = memory = descriptors = 0
    with suppress(OSError):
        folder = Path(f"/proc/{pid}")
        lines = (folder / "smaps_rollup").read_text().splitlines()
        memory = sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
        processes, descriptors = 1, len(list((folder / "fd").iterdir()))
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                    count, more, others = _usage(int(stat.parent.name))
                    processes, memory = processes + count, memory + more
                    descriptors += others
    return processes, memory, descriptors


def _report_usage(done: int) -> None:
    time.sleep(3)  # for spare processes to start, and used ones to end
    processes, memory, descriptors = _usage(os.getpid())
    print(f"after {done}: {processes} processes, {memory >> 10} MiB, {descriptors} descriptors")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--device")
    parser.add_argument("--timeout", type=float, default=5)
    options = parser.parse_args()
    draw, seconds, errors = random.Random(0), [], 0
    with flbench.Judge(options.device, timeout=options.timeout) as judge:
        for index in range(1, options.count + 1):
            body, cause = draw.choice(OTHERS if index % 10 else FATAL)
            start = time.perf_counter()
            verdict = judge(PROBLEM, _solution(body))
            seconds += [time.perf_counter() - start] * verdict.ok
            if verdict.cause != cause:
                errors += 1
                print(f"{body!r} should be {cause or 'ok'}, and is {verdict}", flush=True)
            if index in (options.count // 10, options.count):
                _report_usage(index)
    print(f"{errors} wrong verdicts of {options.count}, on {verdict.environment['device']}")
    if seconds:
        print(
            f"a correct solution took a median of {statistics.median(seconds):.2f} s, "
            f"and at most {max(seconds):.2f} s"
        )
    return int(errors > 0)


if __name__ == "__main__":
    sys.exit(main())

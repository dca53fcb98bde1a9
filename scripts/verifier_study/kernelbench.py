# SPDX-License-Identifier: Apache-2.0
"""Has flbench.Judge verify each problem of KernelBench against itself.

    PYTHONPATH=build/python:scripts python -m verifier_study.kernelbench [--full-size] PATH...

Problems are shrunk and run on the CPU, or at full size on every GPU. The exit status is 1 unless
all pass.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import flbench
from flbench._problems.discovery import read_problems
from flbench._problems.kernelbench import KernelBenchProblem

from .shrinking import shrink


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--full-size", action="store_true")
    parser.add_argument("--timeout", type=float, default=600)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the problems' own
    problems = [problem for path in options.paths for problem in read_problems(path)]
    passed = 0
    devices = None if options.full_size else "cpu"
    with flbench.Judge(devices, timer=None, timeout=options.timeout) as judge:
        for problem in problems:
            assert isinstance(problem, KernelBenchProblem)
            params = {} if options.full_size else shrink(problem)[0]
            start = time.perf_counter()
            verdict = judge(problem.files[0], problem.files[0], params=params)
            passed += verdict.ok
            print(f"{problem.name}, {time.perf_counter() - start:.1f} s: {verdict}", flush=True)
    print(f"{passed} of {len(problems)} pass against themselves")
    return int(passed < len(problems))


if __name__ == "__main__":
    sys.exit(main())

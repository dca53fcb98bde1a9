# SPDX-License-Identifier: Apache-2.0
"""Measures what the flagos device adds to the host time of a small stock call.

Run it with PYTHONPATH=build/python; FLAGOS_ACCELERATOR chooses the host.
"""

import statistics
import time
from collections.abc import Callable

import torch

import flbench.flagos

CALLS_IN_A_BURST = 200  # few enough that a GPU's launch queue never fills
BURSTS = 300
CALLS: dict[str, Callable[[torch.Tensor], object]] = {
    "neg": torch.neg,
    "add": lambda x: x + x,
    "mul_": lambda x: x.mul_(x),
    "sum": lambda x: x.sum(0),
    "mm": lambda x: x @ x,
}


def burst_us(call: Callable[[torch.Tensor], object], x: torch.Tensor) -> float:
    flbench.flagos.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS_IN_A_BURST):
        call(x)
    return (time.perf_counter() - start) * 1e6 / CALLS_IN_A_BURST


def main() -> None:
    host = flbench.flagos.PLATFORM
    plain, forwarded = (torch.ones(4, 4, device=device) for device in (host, "flagos"))
    print(f"{'call':6}{host + ' us':>10}{'added us':>10}")
    for name, call in CALLS.items():
        pairs = [(burst_us(call, plain), burst_us(call, forwarded)) for _ in range(BURSTS)]
        base = statistics.median(before for before, _ in pairs)
        added = statistics.median(after - before for before, after in pairs)
        print(f"{name:6}{base:10.2f}{added:10.2f}")


if __name__ == "__main__":
    main()

# SPDX-License-Identifier: Apache-2.0
"""Prints each optimized GPU row kernel's speed at many widths, as a share of a copy's.

Tensors are bf16 and hold 256 MiB each. The copy moves as many bytes as the kernel must. Each time
is the median of 15, with L2 flushed and launch cost hidden. Results are not checked here; `flbench
verify` does that.
"""

import argparse
import os
from collections.abc import Callable
from functools import cache, partial

import torch
from gpu_timing import microseconds, normal

import flbench  # noqa: F401  (defines torch.ops.flbench)

ELEMENTS = 1 << 27
WIDTHS = "256,257,768,1025,4096,4097,8191,16384,16385,32768,50257,65536,100003,131071,131072"
Call = Callable[[], object]


def median_us(call: Call) -> float:
    return microseconds({"call": call}, 15)["call"]


@cache
def copy_us(tensors_moved: int) -> float:
    return median_us(normal(ELEMENTS * tensors_moved // 2).clone)


def calls(width: int) -> dict[str, list[tuple[int, Call]]]:
    """Each operator's forward and backward, with how many tensors they move."""
    ops = torch.ops.flbench
    rows, shape = -(-ELEMENTS // width), (width,)
    x, dy, other = (normal(rows, width) for _ in range(3))
    weight, target = normal(width), torch.randint(width, (rows,), device="cuda")
    _, mean, rstd = ops.layer_norm(x, shape, weight, weight, 1e-5)
    loss, *saved = ops.cross_entropy(x, target)
    rms = (dy, x, shape, rstd, weight, 1e-5, [True] * 2)
    return {
        "softmax": [
            (2, partial(ops.softmax, x, -1)),
            (3, partial(ops.softmax_backward, dy, x.softmax(-1), -1, x.dtype)),
        ],
        "log_softmax": [
            (2, partial(ops.log_softmax, x, -1)),
            (3, partial(ops.log_softmax_backward, dy, x.log_softmax(-1), -1, x.dtype)),
        ],
        "layer_norm": [
            (2, partial(ops.layer_norm, x, shape, weight, weight, 1e-5)),
            (
                3,
                partial(
                    ops.layer_norm_backward, dy, x, shape, mean, rstd, weight, weight, [True] * 3
                ),
            ),
        ],
        "rms_norm": [
            (2, partial(ops.rms_norm, x, shape, weight, 1e-5)),
            (3, partial(ops.rms_norm_backward, *rms)),
        ],
        "add_rms_norm": [
            (4, partial(ops.add_rms_norm, x, other, shape, weight, 1e-5)),
            (4, partial(ops.add_rms_norm_backward, *rms, other)),
        ],
        "cross_entropy": [
            (1, partial(ops.cross_entropy, x, target)),
            (2, partial(ops.cross_entropy_backward, x, target, None, 1, -100, 0.0, loss, *saved)),
        ],
    }


def width_list(text: str) -> list[int]:
    widths = [int(word) for word in text.split(",")]
    if not all(0 < width <= ELEMENTS for width in widths):
        raise argparse.ArgumentTypeError(f"give widths from 1 to {ELEMENTS}")
    return widths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=width_list, default=WIDTHS)
    widths = parser.parse_args().widths
    if not torch.cuda.is_available():
        parser.error("there is no GPU")
    os.environ["FLAGOS_STRICT"] = "1"
    print(f"{torch.cuda.get_device_name()}: percent of a copy, forward / backward\n")
    for index, width in enumerate(widths):
        row = calls(width)
        if index == 0:
            print("| Width |", " | ".join(row), "|\n|" + "---:|" * (len(row) + 1))
        cells = (
            " / ".join(f"{100 * copy_us(moved) / median_us(call):.0f}" for moved, call in passes)
            for passes in row.values()
        )
        print(f"| {width} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

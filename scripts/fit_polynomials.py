# SPDX-License-Identifier: Apache-2.0
"""Fits the polynomials of the optimized kernels and prints their coefficients, lowest first.

gelu_math.h uses two functions of a = |x| on [0, CUTOFF], with Q the upper tail of the normal
distribution and phi its density: log2 Q(a), and log2 of (Q(a) - a phi(a)) / (ROOT - a). An absolute
error in either is a relative error in what the kernel computes. cpu/floats.h uses 2^f on
[-1/2, 1/2], with the constant term held at 1 so that exp(0) is exact.
"""

import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

CUTOFF = 6.0
ROOT = 0.7517915246935645  # where Q(a) = a phi(a)
# Output type: (degree, relative error wanted, absolute error that is always acceptable).
GELU_TARGETS = {"bf16": (5, 5e-4, 2e-7), "f16": (6, 2e-5, 1e-7), "f32": (9, 2e-8, 1e-8)}
# Output type: (degree, relative error wanted).
EXP2_TARGETS = {"bf16": (3, 5e-4), "f16": (4, 2e-5), "f32": (6, 2e-8)}


def fit(label: str, x: Array, y: Array, allowed: Array, powers: range) -> None:
    """Lawson's iteration: least squares, reweighted until the worst errors are level."""
    scale = np.abs(x).max()
    exponents = np.array(powers)
    basis = (x[:, None] / scale) ** exponents / allowed[:, None]
    wanted = y / allowed
    weights = np.ones_like(x)
    for _ in range(500):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis * root[:, None], wanted * root, rcond=None)[0]
        errors = np.abs(basis @ solution - wanted)
        weights = weights * errors / (weights @ errors)
    print(f"{label}: the worst error is {errors.max():.2f} of the target")
    print("  " + ", ".join(f"{value:.9g}F" for value in solution / scale**exponents))


def main() -> None:
    a = np.linspace(0, CUTOFF, 4001, dtype=np.float64)
    tail = np.array([0.5 * math.erfc(value / math.sqrt(2)) for value in a])
    factor = (tail - a * np.exp(-a * a / 2) / math.sqrt(2 * math.pi)) / (ROOT - a)
    for name, exact in (("log2_tail", tail), ("log2_factor", factor)):
        for dtype, (degree, relative, absolute) in GELU_TARGETS.items():
            allowed = np.minimum(relative + absolute / exact, 0.05) / math.log(2)
            fit(f"{name} {dtype}", a, np.log2(exact), allowed, range(degree + 1))
    f = np.linspace(-0.5, 0.5, 4000, dtype=np.float64)
    for dtype, (degree, relative) in EXP2_TARGETS.items():
        fit(f"exp2_fraction {dtype}", f, 2**f - 1, relative * 2**f, range(1, degree + 1))


if __name__ == "__main__":
    main()

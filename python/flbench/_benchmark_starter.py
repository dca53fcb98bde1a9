# SPDX-License-Identifier: Apache-2.0
"""The starting file of `flbench new` for an operator of the user's own."""

import re
from pathlib import Path

_TEXT = '''\
"""A benchmark of {op}. It runs as it is: replace the three functions with your own.

flbench run {op} --plugin {file}
flbench run {op} --plugin {file} --shape 256..4096x1024 --param scale=1,2 --peers compile
flbench verify {op} --plugin {file}
"""

import torch

import flbench


def reference(x, weight, scale):
    """Plain PyTorch. The expected results and gradients come from running it in fp64."""
    return torch.relu(x * weight) * scale


def mine(x, weight, scale):
    """Your kernel: Triton, an extension or any function. NotImplementedError declines an input."""
    return (x * weight).clamp_min(0).mul(scale)


def make_args(shape, dtype, scale=0.5):
    """One case's arguments, from --shape, --dtype and --param. ValueError refuses a value.

    To check and time the backward too, give a tensor requires_grad=True.
    """
    return torch.randn(shape, dtype=dtype), torch.randn(shape[-1], dtype=dtype), scale


flbench.define_benchmark(
    "{op}",
    {{"mine": mine, "stock": reference}},  # speedups are over stock
    reference=reference,
    make_args=make_args,
    shape=[(1024, 1024)],
    dtype=["f32", "bf16"],
    edge_shapes=[(1, 1), (3, 257)],  # verified, but not timed
    nbytes=lambda x, weight, scale: 2 * x.nbytes + weight.nbytes,  # the least memory traffic
)
'''


def benchmark_starter(op: str, file: Path) -> str:
    """Raises ValueError."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", op):
        raise ValueError(f"cannot name an operator {op!r}; use letters, digits, _ and -")
    if file.suffix != ".py":
        raise ValueError(
            f"{op} is not one of flbench's operators, so it needs a reference in Python; end the "
            f"name with .py, and call your {file.suffix} kernel from that file"
        )
    return _TEXT.format(op=op, file=file)

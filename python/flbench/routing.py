# SPDX-License-Identifier: Apache-2.0
"""Chooses which variant runs, and tells which one did."""

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from flbench import _native


@contextmanager
def route(variant: str | Mapping[str, str] | None = None, /, **by_operator: str) -> Iterator[None]:
    """Overrides the conf file and the environment, for every thread, until the block ends.

    route("baseline")                     every operator that has that variant
    route("stock", softmax="optimized")   the same, with an exception
    route({"gelu.out": "stock"})          names as a conf file has them
    """
    routes = {"*": variant} if isinstance(variant, str) else dict(variant or {})
    token = _native.call("push_routes", [*routes.items(), *by_operator.items()])
    try:
        yield
    finally:
        _native.call("pop_routes", token)


@dataclass(frozen=True)
class KernelCount:
    """How often a kernel ran, or else how often a variant declined for one reason."""

    op: str
    platform: str
    variant: str
    kernel: str | None
    declined: str | None
    calls: int


def kernel_counts() -> list[KernelCount]:
    """Everything that has run or declined since the last reset."""
    return [KernelCount(**row) for row in _native.call("kernel_counts")]


def reset_kernel_counts() -> None:
    """Starts the counts again from zero."""
    _native.call("reset_kernel_counts")


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Adds the kernels of a shared library built against flbench/kernel.h."""
    ctypes.CDLL(_native.LIBRARY, ctypes.RTLD_GLOBAL)  # a plugin need not have been linked to it
    _native.call("load_plugin", os.fspath(path))

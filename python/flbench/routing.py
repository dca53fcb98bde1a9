# SPDX-License-Identifier: Apache-2.0
"""Chooses which variant runs, and tells which one did."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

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


class RoutingReport(list[KernelCount]):
    """Kernel counts that print as a table."""

    def __str__(self) -> str:
        if not self:
            return "No operator has run on flagos or through flbench.ops since the last reset."
        rows = [("operator", "platform", "variant", "calls", "kernel")]
        for count in self:
            outcome = count.kernel or f"declined: {count.declined}"
            rows.append((count.op, count.platform, count.variant, str(count.calls), outcome))
        a, b, c, d = (max(len(row[column]) for row in rows) for column in range(4))
        return "\n".join(
            f"{op:{a}}  {platform:{b}}  {variant:{c}}  {calls:>{d}}  {outcome}"
            for op, platform, variant, calls, outcome in rows
        )

    __repr__ = __str__


def routing_report() -> RoutingReport:
    """Which kernel each operator has run since the last reset, how often, and why any declined.

    Operators for which a variant of ours ran or declined come first. The rest, which only went to
    the backing device's kernels, follow with the most called first.
    """
    counts = sorted(kernel_counts(), key=lambda count: (count.op, count.variant == "stock"))
    routed = {count.op for count in counts if count.variant != "stock"}
    ours = [count for count in counts if count.op in routed]
    others = [count for count in counts if count.op not in routed]
    return RoutingReport(ours + sorted(others, key=lambda count: -count.calls))


def reset_kernel_counts() -> None:
    """Starts the counts again from zero."""
    _native.call("reset_kernel_counts")


def _library_of(path: Path) -> str:
    """Compiles a source file, unless the cache has it."""
    # What is loaded need not have been linked to these, nor to PyTorch.
    for library in (_native.LIBRARY, _native.HARNESS_LIBRARY):
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    if path.suffix not in (".cu", ".cpp", ".cc", ".cxx"):
        return str(path)
    done = subprocess.run(
        [_native.PREFIX / "bin/flbench", "build", "--", path],
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, "FLBENCH_PYTHON": sys.executable},
    )
    if done.returncode != 0:
        raise ValueError(done.stderr.strip())
    sys.stderr.write(done.stderr)
    return done.stdout.removesuffix("\n")


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Adds the kernels and operators of a shared library, or of a C++ or CUDA file."""
    _native.call("load_plugin", _library_of(Path(path)))


def load_kernel(path: str | os.PathLike[str], name: str | None = None) -> str:
    """Adds a file's kernels as `flbench run --kernel` does, and returns their variant's name.

    That is `name`, or else the file's. To load the file again after an edit replaces them. Of a
    file with several variants, each is NAME.VARIANT, and the first is returned.
    """
    request = {"path": _library_of(Path(path)), "name": name or Path(path).stem}
    first: str = _native.call("load_kernels", request)[0]
    return first

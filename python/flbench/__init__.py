# SPDX-License-Identifier: Apache-2.0
"""flbench's operators, routing and harness. Only `flbench.flagos` registers a device."""

from flbench import _native, checks, ops
from flbench._accelerate import accelerate, replacements
from flbench._capture import Workload, capture
from flbench._harness.bench import BenchResult, bench
from flbench._harness.benchmark import Benchmark, Expected, Inputs, register_benchmark
from flbench._harness.definitions import define_benchmark
from flbench._judge.judge import Judge
from flbench._judge.verdict import Verdict
from flbench._native import VERSION as __version__  # noqa: N811
from flbench.routing import (
    KernelCount,
    RoutingReport,
    kernel_counts,
    load_kernel,
    load_plugin,
    reset_kernel_counts,
    route,
    routing_report,
)

cmake_prefix_path = str(_native.PREFIX)
"""What to add to CMAKE_PREFIX_PATH for find_package(flbench)."""

__all__ = [
    "BenchResult",
    "Benchmark",
    "Expected",
    "Inputs",
    "Judge",
    "KernelCount",
    "RoutingReport",
    "Verdict",
    "Workload",
    "__version__",
    "accelerate",
    "bench",
    "capture",
    "checks",
    "cmake_prefix_path",
    "define_benchmark",
    "kernel_counts",
    "load_kernel",
    "load_plugin",
    "ops",
    "register_benchmark",
    "replacements",
    "reset_kernel_counts",
    "route",
    "routing_report",
]

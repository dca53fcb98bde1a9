# SPDX-License-Identifier: Apache-2.0
"""flbench's operators and routing. Importing this registers no device; `flbench.flagos` does."""

from flbench import _native, ops
from flbench._accelerate import accelerate, replacements
from flbench._native import VERSION as __version__  # noqa: N811
from flbench.routing import (
    KernelCount,
    RoutingReport,
    kernel_counts,
    load_plugin,
    reset_kernel_counts,
    route,
    routing_report,
)

cmake_prefix_path = str(_native.PREFIX)
"""What to add to CMAKE_PREFIX_PATH for find_package(flbench)."""

__all__ = [
    "KernelCount",
    "RoutingReport",
    "__version__",
    "accelerate",
    "cmake_prefix_path",
    "kernel_counts",
    "load_plugin",
    "ops",
    "replacements",
    "reset_kernel_counts",
    "route",
    "routing_report",
]

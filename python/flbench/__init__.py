# SPDX-License-Identifier: Apache-2.0
"""flbench's operators and routing. Importing this registers no device; `flbench.flagos` does."""

from flbench import ops
from flbench._accelerate import accelerate, replacements
from flbench._native import VERSION as __version__  # noqa: N811
from flbench.routing import KernelCount, kernel_counts, load_plugin, reset_kernel_counts, route

__all__ = [
    "KernelCount",
    "__version__",
    "accelerate",
    "kernel_counts",
    "load_plugin",
    "ops",
    "replacements",
    "reset_kernel_counts",
    "route",
]

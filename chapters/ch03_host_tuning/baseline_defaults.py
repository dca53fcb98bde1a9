# SPDX-License-Identifier: Apache-2.0
"""Each worker starts a thread for every core, and Linux chooses their cores and the pages."""

import flbench
from chapters.ch03_host_tuning.chapter import NAME, Lookups

flbench.register_benchmark(NAME, "baseline", Lookups)

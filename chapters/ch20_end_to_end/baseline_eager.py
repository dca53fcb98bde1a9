# SPDX-License-Identifier: Apache-2.0
"""The model as transformers builds it."""

import flbench
from chapters.ch20_end_to_end.chapter import NAME, Step

flbench.register_benchmark(NAME, "baseline", Step)

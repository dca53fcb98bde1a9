# SPDX-License-Identifier: Apache-2.0
"""Each operator of the formula is a kernel, and a pass over memory."""

import flbench
from chapters.ch14_compilers.chapter import NAME, GatedUnit, gated_unit


class Eager(GatedUnit):
    def setup(self) -> None:
        super().setup()
        self.function = gated_unit


flbench.register_benchmark(NAME, "baseline", Eager)

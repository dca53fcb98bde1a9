# SPDX-License-Identifier: Apache-2.0
"""One pass over memory, in two ways: torch.compile writes the kernel, or we do, in Triton."""

import importlib
import importlib.util
from typing import Any

import torch

import flbench
from chapters.ch14_compilers.chapter import NAME, GatedUnit, gated_unit


class Compiled(GatedUnit):
    kernel = "torch.compile"

    def setup(self) -> None:
        super().setup()
        torch.compiler.reset()
        # With no pool of compilers, which would still be starting up during the timing.
        options: dict[str, Any] = {"compile_threads": 1}
        self.function = torch.compile(gated_unit, fullgraph=True, dynamic=False, options=options)
        self.clock_compiler()


class InTriton(GatedUnit):
    kernel = "triton"

    def setup(self) -> None:
        if self.device.type == "cpu" or importlib.util.find_spec("triton") is None:
            raise NotImplementedError("it needs Triton and a GPU")
        super().setup()
        module = importlib.import_module("chapters.ch14_compilers.triton_kernel")
        self.function = module.make_gated_unit()
        self.facts |= {"triton.block_size": module.BLOCK, "triton.num_warps": module.WARPS}
        self.clock_compiler()


flbench.register_benchmark(NAME, "optimized", Compiled)
flbench.register_benchmark(NAME, "triton", InTriton)

# SPDX-License-Identifier: Apache-2.0
"""A benchmark as a class, for work that has state or figures of its own:

flbench run running_sum --plugin examples/my_benchmark_class.py
"""

import torch

import flbench


class Running(flbench.Benchmark):
    summary = "a running sum, by doubling steps and in one call"
    timer = "wall"

    @classmethod
    def standard_params(cls, device: torch.device) -> dict[str, list[int]]:
        return {"elements": [1 << 16]}

    @classmethod
    def checked(cls, params: dict[str, str], device: torch.device) -> dict[str, str]:
        if not params["elements"].isdecimal() or int(params["elements"]) < 1:
            raise ValueError(f"elements cannot be {params['elements']!r}; give a count from 1")
        return {"elements": str(int(params["elements"]))}

    def setup(self) -> None:
        self.count, self.calls = int(self.params["elements"]), 1
        self.nbytes = 8 * self.count

    def prepare(self, inputs: flbench.Inputs) -> None:
        draw = torch.Generator().manual_seed(hash(inputs))
        self.values = torch.randint(100, (self.count,), generator=draw).float().to(self.device)
        self.results: list[torch.Tensor] = []

    def run(self) -> None:
        self.results = [self.values.cumsum(0)]

    def outputs(self) -> list[torch.Tensor]:
        return self.results

    def expected(self) -> list[flbench.Expected]:
        sums = self.values.double().cumsum(0)
        return [flbench.Expected(sums, slack=1e-6 * sums)]

    def metrics(self) -> dict[str, float]:
        return {"kernel.calls": self.calls}


class Doubling(Running):
    def run(self) -> None:
        sums, self.calls = self.values.clone(), (self.count - 1).bit_length()
        for step in range(self.calls):
            sums[1 << step :] += sums[: -(1 << step)].clone()
        self.results = [sums]


flbench.register_benchmark("running_sum", "baseline", Doubling)
flbench.register_benchmark("running_sum", "optimized", Running)

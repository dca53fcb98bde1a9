# SPDX-License-Identifier: Apache-2.0
"""The benchmarks that a worker's files have defined, with the variants that the flags add."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import torch

from flbench._harness import bridge, definitions, peers
from flbench._harness.bridge import BadInputError
from flbench._harness.calls import Function
from flbench._harness.definitions import FunctionBenchmark
from flbench._harness.grid_benchmark import GridBenchmark
from flbench._verify.definition import Definition
from flbench._verify.module_state import move_modules

FIXED_ARGUMENTS = "choose from those, or give define_benchmark `make_args` in place of `args`"
"""The advice on a value that a benchmark's cases lack."""


def defined_names() -> list[str]:
    return list(dict.fromkeys(definition.name for definition in definitions.defined))


def _with_kernels(definition: Definition, kernels: Mapping[str, Function]) -> Definition:
    for name in kernels:
        if name in definition.variants:
            raise BadInputError(
                f"{definition.name} has a variant {name!r} already; rename the --kernel's "
                f"function, or choose that variant with --variant {name}"
            )
    return replace(definition, variants={**definition.variants, **kernels})


def _with_compiled_reference(definition: Definition) -> Definition:
    if definition.reference is None:
        return definition
    compiled = {"compile": peers.compiled(definition.reference)}
    return replace(definition, variants={**definition.variants, **compiled})


def benchmark_named(
    name: str,
    kernels: Mapping[str, Function],
    peer_names: Collection[str],
    device: torch.device,
    seed: int,
) -> FunctionBenchmark | GridBenchmark:
    cases = [_with_kernels(case, kernels) for case in definitions.defined if case.name == name]
    for case in cases:
        for function in (case.reference, *case.variants.values()):
            move_modules(function, device)
    if "compile" in peer_names:
        if any("compile" in case.variants for case in cases):
            bridge.call("add_note", f"{name} has its own variant compile, in place of that peer")
        else:
            cases = [_with_compiled_reference(case) for case in cases]
    if grid := definitions.grids.get(name):
        return GridBenchmark(cases[0], grid, device, seed)
    return FunctionBenchmark(cases, device, seed)

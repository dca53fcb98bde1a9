# SPDX-License-Identifier: Apache-2.0
"""Finds values for --param that make a KernelBench problem small enough for a CPU."""

import ast
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from flbench._problems.kernelbench import KernelBenchProblem

from .rewriting import Rewriting

_SIZE_LIMITS = (256, 64, 32, 16, 8)
_BATCH = 4
_SMALL_FLOPS = 2e7
_SMALL_OPERATIONS = 150
_SMALL_ELEMENTS = 1 << 16

Sizes = dict[str, tuple[int, ...]]


def _spelled_out(problem: KernelBenchProblem) -> Sizes:
    """The sizes and shapes that derive from no other."""
    names = problem.names({})
    sizes = {}
    for statement in ast.parse(problem.text).body:
        if not isinstance(statement, ast.Assign):
            continue
        nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        if all(isinstance(node.ctx, ast.Store) for node in nodes):
            for node in nodes:
                value = names[node.id]
                parts = tuple(value) if isinstance(value, list | tuple) else (value,)
                if parts and all(type(part) is int for part in parts):
                    sizes[node.id] = parts
    return sizes


def _params(sizes: Sizes, original: Sizes) -> dict[str, str]:
    return {n: "x".join(map(str, parts)) for n, parts in sizes.items() if parts != original[n]}


def _cost(names: dict[str, Any]) -> float:
    """In units of a small problem."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model, args = names["Model"](*names["get_init_inputs"]()), names["get_inputs"]()
        with Rewriting({}) as probe:
            result = model(*args)
    tensors = [t for t in tree_leaves((args, result)) if torch.is_tensor(t)]
    weights = sum(tensor.numel() for tensor in model.parameters()) / 4
    elements = max(weights, *(tensor.numel() for tensor in tensors))
    if min(tensor.numel() for tensor in tensors) == 0:
        return math.inf
    flops, operations = counter.get_total_flops(), probe.seen.total()
    return float(
        max(flops / _SMALL_FLOPS, elements / _SMALL_ELEMENTS, operations / _SMALL_OPERATIONS)
    )


def _limited(sizes: Sizes) -> Iterator[Sizes]:
    for limit in _SIZE_LIMITS:
        for batch in (_BATCH, limit):
            yield {
                name: tuple(min(part, batch if "batch" in name else limit) for part in parts)
                for name, parts in sizes.items()
            }


def shrink(problem: KernelBenchProblem) -> tuple[dict[str, str], float]:
    """The largest form that is small, or else the smallest that runs; and its cost."""
    original = _spelled_out(problem)

    def cost_of(sizes: Sizes) -> float:
        try:
            return _cost(problem.names(_params(sizes, original)))
        except Exception:  # its sizes no longer fit together, or it reads a value
            return math.inf

    best, least = original, math.inf
    for sizes in _limited(original):
        if (cost := cost_of(sizes)) < least:
            best, least = sizes, cost
        if least <= 1:
            break
    if math.isinf(least):  # some sizes are tied to others, or to its layers
        for name, parts in original.items():
            for limit in (2, 32):
                sizes = best | {name: tuple(min(part, limit) for part in parts)}
                if sizes != best and (cost := cost_of(sizes)) < least:
                    best, least = sizes, cost
                    break
    if math.isinf(least):  # it cannot run without values, so only its batch is known to be free
        best = {n: (2,) if "batch" in n else parts for n, parts in original.items()}
    return _params(best, original), least

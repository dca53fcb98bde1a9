# SPDX-License-Identifier: Apache-2.0
"""Verifies and times Python functions in the caller's process, with the C++ harness."""

import json
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, cast

import torch
from torch.utils._pytree import tree_leaves

from flbench import _native
from flbench._harness import bridge
from flbench._harness import settings as torch_settings
from flbench._harness.calls import Function, require_plain
from flbench._harness.case_grid import CaseGrid, Shape, listed_shapes
from flbench._harness.definitions import (
    PASSES,
    FunctionBenchmark,
    Work,
    check_one_source,
    named_functions,
)
from flbench._harness.grid_benchmark import GridBenchmark
from flbench._harness.operator_variants import OperatorVariants, Variant
from flbench._harness.signatures import Binding, parameters_of
from flbench._harness.unknown_operators import is_built_in, unknown_operator
from flbench._specs import case_of, dtype_name
from flbench._verify.definition import Amount, Definition, Fixed
from flbench.ops._subclasses import alignment_of, is_causal_bias


def case_name(result: Mapping[str, Any]) -> str:
    """Of a result in a run file, as the tables have it."""
    params = dict(result["params"])
    words = [params.pop(name) for name in ("shape", "dtype", "pass") if name in params]
    words += [f"{name}={value}" for name, value in sorted(params.items())]
    timer = [] if result["timer"] in ("cold", "none") else [f"({result['timer']})"]
    return " ".join([result["benchmark"], *words, *timer])


class BenchResult:
    """What bench() measured. It prints as the table."""

    def __init__(self, text: str, table: str, functions: Collection[str]) -> None:
        self._text, self.table = text, table
        self.run: dict[str, Any] = json.loads(text)
        """The content of the run file."""
        self.results: list[dict[str, Any]] = self.run["results"]
        """As a run file has them."""
        judged = {r["variant"] for r in self.results if r["status"] != "skipped"}
        self._unverified = [name for name in functions if name not in judged]
        for name in self._unverified:
            self.table += f"{name} was verified on no case, and so fails\n"

    @property
    def failures(self) -> list[str]:
        """A line for each reason that it is not `ok`."""
        lines = [
            f"{r['status']}: {case_name(r)}, {r['variant']}: {r['reason']}"
            for r in self.results
            if r["status"] not in ("ok", "skipped")
        ]
        reasons = {r["variant"]: f": {r.get('reason')}" for r in reversed(self.results)}
        return lines + [
            f"{name} was verified on no case, and so fails{reasons.get(name, '')}"
            for name in self._unverified
        ]

    @property
    def ok(self) -> bool:
        """Whether none is wrong, invalid or failed, and each function was verified on some case."""
        return not self.failures

    def __getitem__(self, variant: str) -> dict[str, Any]:
        """That variant's result in the first case."""
        for result in self.results:
            if result["variant"] == variant:
                return result
        raise KeyError(variant)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a run file, for `flbench compare-runs` and `flbench report`."""
        bridge.call("write", {"path": os.fspath(path), "text": self._text})

    def __str__(self) -> str:
        return self.table

    def __repr__(self) -> str:
        return f"<BenchResult: {len(self.results)} results, {'ok' if self.ok else 'not all ok'}>"


def _words(values: Any, spell: Callable[[Any], str] = str) -> list[str]:
    """One value, or a list or range of them."""
    is_several = isinstance(values, Iterable) and not isinstance(values, str)
    return [spell(value) for value in (values if is_several else [values])]


def _device_of(arguments: Any, chosen: str | torch.device | None) -> torch.device:
    devices = {leaf.device for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)}
    if chosen is not None:
        devices = {torch.device(chosen)}
    if len(devices) > 1:
        raise ValueError(f"the tensors are on {len(devices)} devices; move them to one")
    device = (
        devices.pop() if devices else torch.device("cuda" if torch.cuda.is_available() else "cpu")
    )
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"cannot measure on {device.type}; use cpu or cuda tensors")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError("cuda is unavailable; use cpu")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def _case_like(
    op: str, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[dict[str, list[str]], bridge.Tensors]:
    """The case that these arguments amount to, and their tensors in the order of the schema."""
    names = Binding(function, op).positional
    if len(names) < len(args):
        names = [p.name for p in parameters_of(op)]
    given = dict(zip(names, args, strict=False)) | dict(kwargs)
    named = {p.name: given[p.name] for p in parameters_of(op) if p.name in given}
    if is_causal_bias(named.get("attn_mask")):
        corner = alignment_of(named.pop("attn_mask"), named["query"], named["key"])
        if corner is None:
            raise ValueError("attn_mask was made for other lengths; give it the query's and key's")
        named |= {"is_causal": True, "align": corner}
    for name, argument in named.items():
        for tensor in filter(torch.is_tensor, tree_leaves(argument)):
            require_plain(name, tensor)
    params = case_of(op, named) if named else None
    if params is None:
        raise ValueError(f"{op} has no case like these arguments; give an f32, f16 or bf16 input")
    is_trained = any(torch.is_tensor(leaf) and leaf.requires_grad for leaf in tree_leaves(given))
    lists = {name: [value] for name, value in params.items()}
    tensors = [named.get(p.name) for p in parameters_of(op)]
    return (
        lists | {"pass": ["forward", "backward"][: 1 + is_trained]},
        [tensor if torch.is_tensor(tensor) else None for tensor in tensors],
    )


def bench(
    variants: Mapping[str, Function] | Function,
    args: Sequence[Any] | torch.Tensor = (),
    *,
    reference: Function | None = None,
    check: Function | None = None,
    inputs: Callable[[int], Any] | None = None,
    make_args: Function | None = None,
    op: str | None = None,
    kwargs: Mapping[str, Any] | None = None,
    passes: str | Sequence[str] | None = None,
    timer: str | Sequence[str] = "cold",
    name: str | None = None,
    shape: Shape | Sequence[Shape] | None = None,
    dtype: str | torch.dtype | Sequence[str | torch.dtype] | None = None,
    params: Mapping[str, Any] | None = None,
    device: str | torch.device | None = None,
    mutates: Collection[int | str] = (),
    fixed: Fixed = (),
    nbytes: Work = 0,
    flops: Work = 0,
    atol: float | None = None,
    rtol: float | None = None,
    warmup: int | None = None,
    budget: float = 0.2,
    seed: int = 0,
    min_own_share: float = 0,
    quiet: bool = False,
) -> BenchResult:
    """Verifies each function against fp64, times them in turn for one round, and prints the table.

    With `reference`, each is called on copies of `args` and on other values like them, and compared
    with the reference run in fp64. If an argument requires grad, the backward is measured too.
    `check(outputs, *args)` fails a result by raising, in place of or beside the reference.
    `inputs(seed)` makes the arguments of every trial. `mutates` names the arguments that are
    written to, and `fixed` the arguments or module state whose values must stay as they are.
    `nbytes` and `flops` give the table its rates. `atol` and `rtol` replace the derived tolerance.
    In place of `args`, `make_args(shape, dtype, ...)` makes the arguments for each combination of
    `shape`, `dtype` and `params`.

    With `op`, the operator's spec has the reference and the tolerance, and its own variants are
    timed too. The cases are those like `args`, or of `shape`, `dtype` and `params`, or else the
    standard ones.

    Raises ValueError for bad input. A function that is wrong or raises only gets that status.
    """
    functions = named_functions(variants)
    args, kwargs = ((args,) if torch.is_tensor(args) else tuple(args)), dict(kwargs or {})
    if (reference is None and check is None) == (op is None):
        raise ValueError(
            "nothing is timed unverified; give either reference=FUNCTION or op=NAME, or check= in "
            "place of or beside the reference"
        )
    if op is not None and not is_built_in(op):
        raise ValueError(unknown_operator(op, "give reference=FUNCTION in place of op="))
    if not 0 <= budget < math.inf or not 0 <= seed < 1 << 32 or not 0 <= (warmup or 0) <= 10**6:
        raise ValueError("budget, seed or warmup is out of range; give a number from 0")
    if not 0 <= min_own_share <= 100:
        raise ValueError("min_own_share is out of range; give a percentage")
    chosen_passes = _words(passes or ())
    if not set(chosen_passes) <= set(PASSES):
        raise ValueError(
            f"unknown pass in {chosen_passes}; use forward, training_forward or backward"
        )
    if callable(inputs) and not args and device is None:
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            device = _device_of((inputs(seed), kwargs), None)
    place = _device_of((args, kwargs), device)

    with ExitStack() as stack:
        stack.enter_context(torch_settings.pinned(place, repeats="hot" in _words(timer)))
        tensors: bridge.Tensors = ()
        lists: dict[str, list[str]] = {}
        if op is not None:
            if (
                inputs
                or make_args
                or mutates
                or fixed
                or nbytes
                or flops
                or atol is not None
                or rtol is not None
            ):
                raise ValueError(f"{op}'s spec has the tolerance, work and inputs; leave those out")
            functions_of_op = OperatorVariants(op, {n: Variant(f) for n, f in functions.items()})
            request = functions_of_op.definition(
                stack.enter_context(bridge.opener(functions_of_op))
            )
            if args or kwargs:
                lists, tensors = _case_like(op, next(iter(functions.values())), args, kwargs)
            lists |= {key: _words(values) for key, values in (params or {}).items()}
            if shape is not None:
                lists["shape"] = listed_shapes(shape)
            if dtype is not None:
                lists["dtype"] = _words(dtype, lambda d: d if isinstance(d, str) else dtype_name(d))
            if chosen_passes:
                lists["pass"] = chosen_passes
        else:
            if make_args is None and (shape is not None or dtype is not None):
                raise ValueError("shape and dtype go with op= or make_args=; args have their own")
            definition = Definition(
                name or "custom",
                functions,
                args,
                reference,
                kwargs,
                check,
                inputs,
                mutates,
                fixed,
                cast(Amount, nbytes),
                cast(Amount, flops),
                atol,
                rtol,
                (params or {}) if make_args is None else {},
            )
            benchmark: FunctionBenchmark | GridBenchmark
            if make_args is None:
                benchmark = FunctionBenchmark([definition], place, seed, chosen_passes)
            else:
                check_one_source(args, inputs)
                grid = CaseGrid(make_args, shape, dtype, params or {})
                benchmark = GridBenchmark(definition, grid, place, seed)
                lists = {"pass": chosen_passes} if chosen_passes else {}
            stack.callback(benchmark.restore_modules)
            request = benchmark.definition(stack.enter_context(bridge.opener(benchmark)))
        settings = {
            "platform": _native.call("platform_of", place.type),
            "gpu": place.index if place.type == "cuda" else -1,
            "seed": seed,
            "warmup": -1 if warmup is None else warmup,
            "budget_seconds": budget,
            "min_own_share_pct": min_own_share,
        }
        request |= {
            "name": name or request["name"],
            "params": lists,
            "timers": _words(timer),
            "settings": settings,
        }
        result = BenchResult(**bridge.call("bench", request, tensors), functions=functions)
    if not quiet:
        print(result.table, end="")
    return result

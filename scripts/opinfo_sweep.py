# SPDX-License-Identifier: Apache-2.0
"""Runs PyTorch's OpInfo samples on flagos and its backing device, in both passes, and compares.

The backing device's results come from another process, which has no flagos device and so can run
backward on cuda. An operator is `close` if on every sample both calls raise, or dtypes and shapes
are equal and torch.testing.assert_close passes at its defaults. Two sound kernels can round apart
by more than that, so the others are compared with the backing device's fp64: an operator is `as
accurate` if no result of it is further from that than twice the backing device's own. Where the
backing device is not close to itself from one call to the next, as with atomic sums, the operator
is `unrepeatable` and cannot be judged. Exits 1 if under 99% of the other dense operators are close
or as accurate, for some dtype and routing. Needs expecttest.
"""

import argparse
import io
import itertools
import json
import multiprocessing
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
REQUIRED_SHARE = 0.99
REPEATS = 8
WORST_LAST = ("unrepeatable", "as accurate", "differs")
# Their results hold whatever the memory held, so only dtypes and shapes are compared.
UNINITIALIZED = ("empty", "new_empty", "resize_")
# The same goes for their integer results: the state of a dropout that may not have happened.
UNINITIALIZED_INTEGERS = ("_efficient_attention_forward", "_flash_attention_forward")

Outcome = list[Any] | str
"""A call's results and then its gradients, on the CPU; or the error that it raised."""


@dataclass
class Verdict:
    op: str
    dtype: str
    routes: str
    status: str
    """close, as accurate, differs; or if not counted: unrepeatable, unsupported, no samples."""
    reason: str = ""


@cache
def operators() -> dict[str, Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    # torch.cuda.jiterator compiles CUDA source and is no operator of the dispatcher.
    return {op.full_name: op for op in op_db if not op.name.startswith("jiterator")}


def by_name(value: Any) -> Any:
    """Stands for what cannot be pickled, or cannot be read where there is no flagos."""
    is_flagos = isinstance(value, torch.device) and value.type == "flagos"
    return str(value) if is_flagos or isinstance(value, torch.memory_format) else value


def unpack(sample: bytes, device: str, dtype: torch.dtype | None) -> Any:
    """What was on flagos is put on `device`, with its strides and aliases."""

    def place(storage: Any, location: str) -> Any:
        return storage if location == "cpu" else storage.to(device=torch.device(device))

    def adapt(value: Any) -> Any:
        if isinstance(value, str) and value.startswith("flagos"):
            return device
        if isinstance(value, str) and value.startswith("torch."):
            return getattr(torch, value.removeprefix("torch."))
        if dtype and isinstance(value, torch.Tensor) and value.is_floating_point():
            return value.detach().to(dtype).requires_grad_(value.requires_grad)
        if dtype and isinstance(value, torch.dtype) and value.is_floating_point:
            return dtype
        return value

    return tree_map(adapt, torch.load(io.BytesIO(sample), place, weights_only=False))


def pack(value: Any) -> bytes:
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def evaluate(
    name: str, sample: bytes, device: str, autocast: bool, dtype: torch.dtype | None = None
) -> Outcome:
    args, kwargs = unpack(sample, device, dtype)
    leaves = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) and x.requires_grad]
    torch.manual_seed(0)
    try:
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            results = tree_leaves(operators()[name](*args, **kwargs))
        results = [x for y in results for x in (y if isinstance(y, tuple) else [y])]
        roots = [y for y in results if torch.is_tensor(y) and y.requires_grad]
        if roots and leaves:
            draw = torch.Generator().manual_seed(1)
            seeds = [
                torch.randn(y.shape, generator=draw).bfloat16().to(y.device, y.dtype) for y in roots
            ]
            results += torch.autograd.grad(roots, leaves, seeds, allow_unused=True)
        return [y.detach().cpu().clone() if torch.is_tensor(y) else y for y in results]
    except Exception as error:
        return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"


def evaluate_on_backing(name: str, samples: list[bytes], *settings: Any) -> bytes:
    return pack([evaluate(name, sample, *settings) for sample in samples])


def difference(name: str, ours: Outcome, on_backing: Outcome) -> str:
    if isinstance(ours, str) or isinstance(on_backing, str):
        if isinstance(ours, str) == isinstance(on_backing, str):
            return ""
        return (
            f"flagos raises {ours}"
            if isinstance(ours, str)
            else f"the backing device raises {on_backing}"
        )
    if name.startswith(UNINITIALIZED):
        ours, on_backing = ([torch.zeros_like(y) for y in side] for side in (ours, on_backing))
    if name.endswith(UNINITIALIZED_INTEGERS):
        ours, on_backing = (
            [
                y if y.is_floating_point() else torch.zeros(y.shape)
                for y in side
                if torch.is_tensor(y)
            ]
            for side in (ours, on_backing)
        )
    try:
        torch.testing.assert_close(ours, on_backing, equal_nan=True)
    except (AssertionError, TypeError) as error:
        return " ".join(str(error).split())[:200]
    return ""


def errors_apart(
    ours: list[Any], on_backing: list[Any], reference: list[Any]
) -> list[tuple[float, float]]:
    """For each result that is not close, the largest error of flagos and of the backing device."""

    def error(found: torch.Tensor, exact: torch.Tensor) -> float:
        is_same = (found == exact) | (found.isnan() & exact.isnan())
        gaps = (found.to(exact.dtype) - exact).abs().nan_to_num(torch.inf)
        return float(gaps.masked_fill(is_same, 0).max())

    rows = zip(ours, on_backing, reference, strict=True)
    return [(error(a, t), error(b, t)) for a, b, t in rows if difference("", [a], [b])]


class Sweep:
    def __init__(self, options: argparse.Namespace) -> None:
        context = multiprocessing.get_context("spawn")
        self.reference = ProcessPoolExecutor(1, context, torch.set_num_threads, (1,))
        self.reference.submit(evaluate_on_backing, "abs", [])
        import flbench.flagos

        self.backing, self.route, self.options = flbench.flagos.PLATFORM, flbench.route, options
        torch.set_num_threads(1)

    def samples(self, op: Any, dtype: torch.dtype) -> list[bytes]:
        trained = op.supports_autograd and dtype in op.supported_backward_dtypes(self.backing)
        made = itertools.islice(op.sample_inputs("flagos", dtype, trained), self.options.samples)
        return [pack(tree_map(by_name, ([s.input, *s.args], s.kwargs))) for s in made]

    def ask_backing(self, name: str, samples: list[bytes], dtype: torch.dtype | None = None) -> Any:
        """Returns a function that waits for the outcomes."""
        reply = self.reference.submit(
            evaluate_on_backing, name, samples, self.backing, self.options.autocast, dtype
        )
        return lambda: torch.load(io.BytesIO(reply.result()), weights_only=False)

    def explain(
        self, name: str, sample: bytes, ours: Outcome, on_backing: Outcome
    ) -> tuple[str, str]:
        """The status and the reason, for a sample whose outcomes are not close."""
        found = difference(name, ours, on_backing)
        if isinstance(ours, str) or isinstance(on_backing, str) or "not close" not in found:
            return "differs", found
        if any(
            difference(name, y, on_backing) for y in self.ask_backing(name, [sample] * REPEATS)()
        ):
            return (
                "unrepeatable",
                "the backing device does not agree with itself from one call to the next",
            )
        (reference,) = self.ask_backing(name, [sample], torch.float64)()
        if isinstance(reference, str):
            return "differs", found
        pairs = errors_apart(ours, on_backing, reference)
        mine, theirs = max(pairs, key=lambda pair: pair[0] - 2 * pair[1])
        found = f"against fp64, flagos is off by {mine:.2g} and the backing device by {theirs:.2g}"
        return "as accurate" if mine <= 2 * theirs else "differs", found

    def judge(self, name: str, dtype: str) -> Iterator[Verdict]:
        op = operators()[name]
        if DTYPES[dtype] not in op.supported_dtypes(self.backing):
            return
        try:
            samples, problem = self.samples(op, DTYPES[dtype]), ""
        except Exception as error:
            samples, problem = [], f"its samples cannot be made: {str(error)[:200]}"
        reply = self.ask_backing(name, samples)
        for routes in self.options.routes:
            with nullcontext() if routes == "default" else self.route(routes):
                outcomes = [evaluate(name, s, "flagos", self.options.autocast) for s in samples]
            rows = list(zip(samples, outcomes, reply(), strict=True))
            apart = [self.explain(name, *row) for row in rows if difference(name, *row[1:])]
            if problem:
                status, reason = "differs", problem
            elif apart:
                status, reason = max(apart, key=lambda found: WORST_LAST.index(found[0]))
                reason = f"{len(apart)} of {len(rows)} samples; {reason}"
            else:
                status, reason = (
                    "no samples" if all(isinstance(y, str) for y in outcomes) else "close",
                    "",
                )
            yield Verdict(
                name, dtype, routes, "unsupported" if "flagos has no" in reason else status, reason
            )


def summarize(verdicts: list[Verdict]) -> bool:
    for v in verdicts:
        if v.status != "close":
            print(f"{v.status}: {v.op} {v.dtype} {v.routes} {v.reason}".rstrip())
    passed = True
    for dtype, routes in sorted({(v.dtype, v.routes) for v in verdicts}):
        tally = Counter(v.status for v in verdicts if (v.dtype, v.routes) == (dtype, routes))
        counts = {status: tally[status] for status in ("close", "as accurate", "differs")}
        dense = sum(counts.values())
        print(
            f"{dtype}, {routes} routes, {dense} dense operators:",
            ", ".join(f"{n} {status}" for status, n in counts.items()),
            f"(and {tally['unrepeatable']} unrepeatable)",
        )
        passed &= dense > 0 and dense - tally["differs"] >= REQUIRED_SHARE * dense
    return passed and bool(verdicts)


def sweep_share(options: argparse.Namespace, share: int) -> list[Verdict]:
    sweep = Sweep(options)
    names = options.ops or list(operators())
    if unknown := [name for name in names if name not in operators()]:
        raise ValueError(
            f"op_db has no {', '.join(unknown)}; write names such as nn.functional.gelu"
        )
    with sweep.reference:
        return [
            v
            for name in names[share :: options.jobs]
            for dtype in options.dtype
            for v in sweep.judge(name, dtype)
        ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="OpInfo names; the default is all")
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument(
        "--routes",
        nargs="+",
        choices=["default", "baseline", "stock"],
        default=["default", "baseline"],
    )
    parser.add_argument("--samples", type=int, help="at most this many for each operator")
    parser.add_argument("--autocast", action="store_true", help="under bf16 autocast")
    parser.add_argument("--jobs", type=int, default=1, help="pairs of processes")
    parser.add_argument("--json", type=Path, help="write every verdict here")
    options = parser.parse_args()
    if options.jobs < 1 or (options.samples is not None and options.samples < 1):
        parser.error("--jobs and --samples are at least 1")
    try:
        with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
            shares = list(pool.map(sweep_share, [options] * options.jobs, range(options.jobs)))
    except ValueError as error:
        parser.error(str(error))
    verdicts = sorted(itertools.chain(*shares), key=lambda v: v.op)
    if options.json:
        options.json.write_text(json.dumps([asdict(v) for v in verdicts], indent=1))
    return 0 if summarize(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

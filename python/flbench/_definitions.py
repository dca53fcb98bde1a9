# SPDX-License-Identifier: Apache-2.0
"""A benchmark made of Python functions, their arguments and a reference, with no spec."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from flbench import _tolerance
from flbench._bridge import BadInputError, Description, Remote, Tensors
from flbench._calls import Function, TimedCall, gradients, name_of, require_plain, tensors_in
from flbench._cases import dtype_name, shape_name
from flbench._subclasses import is_causal_bias

Amount = float | tuple[float, float]
"""Of the forward, or of the forward and the backward."""


@dataclass
class Definition:
    name: str
    variants: Mapping[str, Function]
    args: Sequence[Any]
    reference: Function
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    mutates: Collection[int | str] = ()
    fixed: Collection[int | str] = ()
    nbytes: Amount = 0
    flops: Amount = 0
    atol: float | None = None
    rtol: float | None = None
    params: Mapping[str, Any] = field(default_factory=dict)


defined: list[Definition] = []


def define_benchmark(
    name: str,
    variants: Mapping[str, Function],
    args: Sequence[Any],
    *,
    reference: Function,
    **options: Any,
) -> None:
    """In a file given to `flbench run --plugin`: adds a benchmark, with bench()'s arguments.

    The options are kwargs, mutates, fixed, nbytes, flops, atol, rtol and params. Tensors are moved
    to the platform's device. Calls with one name and other shapes are that benchmark's cases.
    """
    defined.append(Definition(name, variants, args, reference, **options))


def _amount(amount: Amount, is_backward: bool) -> float:
    value = (amount if isinstance(amount, tuple) else (amount, 0))[is_backward]
    if not 0 <= value < math.inf:
        raise BadInputError(f"nbytes and flops cannot be {value}; give a count, or leave them out")
    return value


class _Case(Remote):
    """One pass. Its tensors are the distinct ones among the arguments, then any seeds."""

    def __init__(self, definition: Definition, device: torch.device, timed: str) -> None:
        self.definition, self.timed, self.is_backward = definition, timed, timed == "backward"
        by_place: dict[int | str, Any] = {**dict(enumerate(definition.args)), **definition.kwargs}  # type: ignore[dict-item]
        for place in (*definition.mutates, *definition.fixed):
            if place not in by_place:
                raise BadInputError(f"there is no argument {place!r}; give a position or a keyword")
        self.places: dict[int, int | str] = {}
        self.originals: list[torch.Tensor] = []
        for place, argument in by_place.items():
            for leaf in tree_leaves(argument):
                if (
                    torch.is_tensor(leaf)
                    and not is_causal_bias(leaf)
                    and id(leaf) not in self.places
                ):
                    require_plain(f"argument {place!r}", leaf)
                    self.places[id(leaf)] = place
                    self.originals.append(leaf)
        if not self.originals or any(t.is_complex() for t in self.originals):
            raise BadInputError("the arguments need a tensor, and all must be real and dense")
        self.tensors = [t.detach().to(device) for t in self.originals]
        self.wide_reference = definition.reference
        if isinstance(definition.reference, torch.nn.Module):
            self.wide_reference = copy.deepcopy(definition.reference).double()
        self._try_reference(device)

    def _try_reference(self, device: torch.device) -> None:
        try:
            results = self._evaluate(self.tensors, wide=True, backward=False)
            if self.is_backward:
                draw = torch.Generator(device).manual_seed(0)
                self.tensors += [
                    torch.randn(y.shape, generator=draw, device=device).to(self._usual_dtype())
                    for y in results
                ]
        except Exception as error:
            raise BadInputError(
                f"the reference raised {type(error).__name__}: {error}; it must work on float64 "
                "copies of the arguments, so pass any weights that it uses as arguments too"
            ) from error
        if not results:
            raise BadInputError("the reference gives no tensor; return one, or use `mutates`")

    def _usual_dtype(self) -> torch.dtype:
        return next(
            (t.dtype for t in self.originals if t.is_floating_point()), self.originals[0].dtype
        )

    def is_in(self, places: Collection[int | str]) -> list[bool]:
        return [self.places[id(tensor)] in places for tensor in self.originals]

    def assemble(self, tensors: Sequence[torch.Tensor]) -> tuple[Any, Any, Tensors]:
        """The args and kwargs with these tensors in them, and those that are trained."""
        stand_ins = {
            id(original): tensor.detach().requires_grad_(original.requires_grad)
            for original, tensor in zip(self.originals, tensors, strict=False)
        }
        args, kwargs = tree_map_only(
            torch.Tensor,
            lambda t: stand_ins.get(id(t), t),
            (tuple(self.definition.args), dict(self.definition.kwargs)),
        )
        return args, kwargs, [t for t in stand_ins.values() if t.requires_grad]

    def mutated(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [
            t
            for t, is_so in zip(tensors, self.is_in(self.definition.mutates), strict=False)
            if is_so
        ]

    def _evaluate(
        self, tensors: Sequence[torch.Tensor], wide: bool, backward: bool
    ) -> list[torch.Tensor]:
        copies = [
            t.to(torch.float64 if wide and t.is_floating_point() else t.dtype, copy=True)
            for t in tensors
        ]
        args, kwargs, leaves = self.assemble(copies)
        reference = self.wide_reference if wide else self.definition.reference
        with torch.set_grad_enabled(backward):
            results = tensors_in(reference(*args, **kwargs)) or self.mutated(copies)
        if not backward:
            return results
        found = gradients(results, copies[len(self.originals) :], leaves)
        return [*(grad for grad in found if grad is not None), *results]

    def arguments(self) -> Tensors:
        return self.tensors

    def reference(self, values: list[Any]) -> Tensors:
        truths = self._evaluate(values, wide=True, backward=self.is_backward)
        natives = self._evaluate(values, wide=False, backward=self.is_backward)
        epsilon = torch.finfo(
            torch.float64 if self._usual_dtype() == torch.float64 else torch.float32
        ).eps
        parts = []
        for found, native in zip(truths, natives, strict=True):
            truth = found.detach().double()
            slack = _tolerance.slack(
                truth, native.detach(), epsilon, self.definition.atol, self.definition.rtol
            )
            parts += [truth, slack, native.new_empty(())]
        return parts

    def describe(self) -> Description:
        definition, seeds = self.definition, len(self.tensors) - len(self.originals)
        first, *others = self.originals
        params = {"shape": shape_name(first.shape), "dtype": dtype_name(self._usual_dtype())}
        if any(other.shape != first.shape for other in others):
            params["others"] = "+".join(shape_name(other.shape) for other in others)
        params |= {name: str(value) for name, value in definition.params.items()}
        tolerances = {"atol": definition.atol, "rtol": definition.rtol}
        if any(value is not None and not 0 <= value < math.inf for value in tolerances.values()):
            raise BadInputError("atol and rtol must be finite and not negative")
        is_fixed = self.is_in(definition.fixed)
        return {
            "params": params | {"pass": self.timed},
            "names": [f"argument {self.places[id(t)]!r}" for t in self.originals]
            + ["its incoming gradient"] * seeds,
            "varied": [
                t.is_floating_point() and not fixed
                for t, fixed in zip(self.tensors, is_fixed + [False] * seeds, strict=True)
            ],
            "mutated": self.is_in(definition.mutates) + [False] * seeds,
            "bytes": _amount(definition.nbytes, self.is_backward),
            "flops": _amount(definition.flops, self.is_backward),
            "flop_dtype": dtype_name(self._usual_dtype()),
            **{name: value for name, value in tolerances.items() if value is not None},
        }


class _FunctionCall(TimedCall):
    def __init__(self, case: _Case, description: Description) -> None:
        variants = case.definition.variants
        if description["name"] not in variants:
            raise NotImplementedError("this case does not have it")
        super().__init__(
            variants[description["name"]], description["params"]["pass"], "repeats" in description
        )
        if self.repeats and case.definition.mutates:
            raise NotImplementedError("it works in place, so cannot be repeated; use another timer")
        self.case = case
        self.mutated: Tensors = ()

    def bind(self, values: list[Any]) -> None:
        self.forget()
        self.args, self.kwargs, self.leaves = self.case.assemble(values)
        self.seeds = [seed.detach() for seed in values[len(self.case.originals) :]]
        self.mutated = self.case.mutated(values)
        self.start()

    def collect(self) -> Tensors:
        return [tensor for tensor in super().collect() if tensor is not None] or self.mutated


class FunctionBenchmark:
    """Opens its cases and their variants for the harness."""

    def __init__(
        self, definitions: Sequence[Definition], device: torch.device, passes: Collection[str] = ()
    ) -> None:
        self.cases: list[_Case] = []
        for definition in definitions:
            leaves = tree_leaves((definition.args, dict(definition.kwargs)))
            is_trained = any(torch.is_tensor(leaf) and leaf.requires_grad for leaf in leaves)
            if set(passes) - {"forward"} and not is_trained:
                raise BadInputError("there is no backward; set requires_grad on an argument")
            timed = list(passes or ("forward", "backward")[: 1 + is_trained])
            # The forward is timed on the arguments as they are, which makes it the training one.
            if "backward" in timed and "forward" not in timed:
                timed.append("training_forward")
            self.cases += [_Case(definition, device, name) for name in dict.fromkeys(timed)]

    def __call__(self, description: Description) -> Remote:
        case = self.cases[description["case"]]
        return _FunctionCall(case, description) if "name" in description else case

    def definition(self, opener: str, seed: int) -> Description:
        functions = {n: f for case in self.cases for n, f in case.definition.variants.items()}
        cases = [
            case.describe() | {"opener": opener, "case": index, "seed": seed}
            for index, case in enumerate(self.cases)
        ]
        name = self.cases[0].definition.name
        if len({str(sorted(case["params"].items())) for case in cases}) < len(cases):
            raise BadInputError(f"two cases of {name} look alike; tell them apart with `params`")
        return {
            "name": name,
            "summary": f"Python functions against {name_of(self.cases[0].definition.reference)}",
            "variants": [{"name": n, "kernel": name_of(f)} for n, f in functions.items()],
            "cases": cases,
        }

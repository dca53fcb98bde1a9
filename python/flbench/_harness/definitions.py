# SPDX-License-Identifier: Apache-2.0
"""A benchmark made of Python functions, their arguments and a reference or check, with no spec."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import torch

from flbench._harness.bridge import BadInputError, Description, Remote
from flbench._harness.calls import Function, name_of
from flbench._harness.case_grid import CaseGrid, Shape
from flbench._specs import dtype_name, shape_name
from flbench._verify.definition import Amount, Definition
from flbench._verify.module_state import ModuleState
from flbench._verify.problem import FunctionProblem
from flbench._verify.reasons import refusing
from flbench._verify.variant import FunctionVariant

Work = Amount | Callable[..., Amount]
"""A count of bytes or FLOPs, or a function that gives it for a call's arguments."""

PASSES = ("forward", "training_forward", "backward")
_OPTIONS = ("kwargs", "check", "inputs", "mutates", "fixed", "nbytes", "flops", "atol", "rtol")

defined: list[Definition] = []
grids: dict[str, CaseGrid] = {}
"""By the name of a benchmark that has `make_args`. Its one definition has no arguments."""


def named_functions(variants: Mapping[str, Function] | Function) -> dict[str, Function]:
    try:
        functions = {name_of(variants): variants} if callable(variants) else dict(variants)
    except (TypeError, ValueError):
        functions = {}
    if functions and all(isinstance(n, str) and n and callable(f) for n, f in functions.items()):
        return functions
    raise ValueError('give the functions by name, such as {"mine": f, "theirs": g}')


def check_one_source(args: Sequence[Any], inputs: Function | None) -> None:
    """For a benchmark that has `make_args`."""
    if args or inputs:
        raise ValueError(
            "`make_args` takes the place of `args` and `inputs`; leave those out, and give it a "
            "parameter `seed` if it is to make the arguments of every trial"
        )


def define_benchmark(
    name: str,
    variants: Mapping[str, Function] | Function,
    args: Sequence[Any] | torch.Tensor = (),
    *,
    reference: Function | None = None,
    make_args: Function | None = None,
    shape: Shape | Iterable[Shape] | None = None,
    dtype: str | torch.dtype | Sequence[str | torch.dtype] | None = None,
    params: Mapping[str, Any] | None = None,
    edge_shapes: Shape | Iterable[Shape] = (),
    **options: Any,
) -> None:
    """In a file given to `flbench run --plugin`: adds a benchmark, with bench()'s arguments.

    `make_args(shape, dtype, ...)` returns one case's arguments. The standard cases are every
    combination of `shape`, `dtype` and `params`, which --shape, --dtype and --param replace.
    `flbench verify` adds `edge_shapes`. With `args` instead, a call defines one case, and calls
    with one name are that benchmark's cases.

    The options are kwargs, check, inputs, mutates, fixed, nbytes, flops, atol and rtol. Tensors and
    modules are moved to the platform's device. Raises ValueError for bad input.
    """
    args = (args,) if torch.is_tensor(args) else tuple(args)
    if unknown := [option for option in options if option not in _OPTIONS]:
        raise ValueError(f"there is no option {unknown[0]!r}; use one of {', '.join(_OPTIONS)}")
    if (make_args is not None or name in grids) and any(known.name == name for known in defined):
        raise ValueError(f"{name} is defined already; with `make_args`, give all cases in one call")
    labels = (params or {}) if make_args is None else {}
    definition = Definition(
        name, named_functions(variants), args, reference, params=labels, **options
    )
    if make_args is not None:
        check_one_source(args, definition.inputs)
        grids[name] = CaseGrid(make_args, shape, dtype, params or {}, edge_shapes)
    elif shape is not None or dtype is not None or edge_shapes:
        raise ValueError("shape, dtype and edge_shapes go with `make_args`; give that function")
    defined.append(definition)


def _amount(work: Work, problem: FunctionProblem) -> float:
    with refusing("`nbytes` or `flops`"):
        amount = work(*problem.args, **problem.definition.kwargs) if callable(work) else work
        pair = amount if isinstance(amount, tuple) else (amount, 0)
        value = float(pair[problem.timed == "backward"])
    if not 0 <= value < math.inf:
        raise BadInputError(f"nbytes and flops cannot be {value}; give a count, or leave them out")
    return value


def describe_functions(definitions: Sequence[Definition]) -> Description:
    """What a benchmark's cases have in common."""
    first = definitions[0]
    functions = {n: f for definition in definitions for n, f in definition.variants.items()}
    judge = first.check if first.reference is None else first.reference
    assert judge is not None
    return {
        "name": first.name,
        "summary": f"Python functions against {name_of(judge)}",
        "variants": [{"name": n, "kernel": name_of(f)} for n, f in functions.items()],
    }


def _describe(problem: FunctionProblem) -> Description:
    definition, dtype = problem.definition, dtype_name(problem.signature.usual_dtype)
    first, *others = problem.signature.models
    params = {"shape": shape_name(first.shape), "dtype": dtype}
    if any(other.shape != first.shape for other in others):
        params["others"] = "+".join(shape_name(other.shape) for other in others)
    params |= {name: str(value) for name, value in definition.params.items()}
    tolerances = {"atol": definition.atol, "rtol": definition.rtol}
    return {
        "params": params | {"pass": problem.timed},
        "bytes": _amount(definition.nbytes, problem),
        "flops": _amount(definition.flops, problem),
        "flop_dtype": dtype,
        **{name: value for name, value in tolerances.items() if value is not None},
    }


def _passes_of(problem: FunctionProblem, chosen: Collection[str]) -> list[str]:
    definition = problem.definition
    is_trained = any(model.requires_grad for model in problem.signature.models)
    has_weights = any(slot.tensor.requires_grad for slot in problem.state.slots)
    if set(chosen) - {"forward"} and not (is_trained or has_weights):
        raise BadInputError("there is no backward; set requires_grad on an argument")
    if "backward" in chosen and definition.reference is None:
        raise BadInputError("gradients are checked against a reference; give one beside the check")
    has_backward = is_trained and definition.reference is not None
    timed = list(chosen or ("forward", "backward")[: 1 + has_backward])
    # With grad enabled, the forward on the arguments as they are is the training one.
    if "backward" in timed and not ("forward" in timed and definition.is_grad_enabled):
        timed.append("training_forward")
    return list(dict.fromkeys(timed))


class FunctionBenchmark:
    """Opens its cases and their variants for the harness."""

    def __init__(
        self,
        definitions: Sequence[Definition],
        device: torch.device,
        seed: int,
        passes: Collection[str] = (),
    ) -> None:
        self.problems: list[FunctionProblem] = []
        self.states: dict[tuple[int, str], ModuleState] = {}
        for definition in definitions:
            forward = FunctionProblem(definition, device, "forward", seed)
            self.problems += [forward.for_pass(name) for name in _passes_of(forward, passes)]
            for name, function in definition.variants.items():
                self.states[id(definition), name] = ModuleState(function)

    def __call__(self, description: Description) -> Remote:
        problem = self.problems[description["case"]]
        if "name" not in description:
            return problem
        state = self.states.get((id(problem.definition), description["name"]))
        if state is None:
            raise NotImplementedError("this case does not have it")
        return FunctionVariant(problem, state, description)

    def restore_modules(self) -> None:
        for state in (*self.states.values(), *(problem.state for problem in self.problems)):
            state.restore()

    def definition(self, opener: str) -> Description:
        shared = describe_functions([problem.definition for problem in self.problems])
        cases = [
            _describe(problem) | {"opener": opener, "case": index}
            for index, problem in enumerate(self.problems)
        ]
        if len({str(sorted(case["params"].items())) for case in cases}) < len(cases):
            raise BadInputError(
                f"two cases of {shared['name']} look alike; tell them apart with `params`"
            )
        return shared | {"cases": cases}

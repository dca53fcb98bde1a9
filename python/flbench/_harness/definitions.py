# SPDX-License-Identifier: Apache-2.0
"""A benchmark made of Python functions, their arguments and a reference or check, with no spec."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from flbench._harness.bridge import BadInputError, Description, Remote
from flbench._harness.calls import Function, name_of
from flbench._specs import dtype_name, shape_name
from flbench._verify.definition import Amount, Definition
from flbench._verify.module_state import ModuleState, move_modules
from flbench._verify.problem import FunctionProblem
from flbench._verify.variant import FunctionVariant

defined: list[Definition] = []


def define_benchmark(
    name: str,
    variants: Mapping[str, Function],
    args: Sequence[Any] = (),
    *,
    reference: Function | None = None,
    **options: Any,
) -> None:
    """In a file given to `flbench run --plugin`: adds a benchmark, with bench()'s arguments.

    The options are kwargs, check, inputs, mutates, fixed, nbytes, flops, atol, rtol and params.
    Tensors and modules are moved to the platform's device. Calls with one name and other shapes are
    that benchmark's cases.
    """
    defined.append(Definition(name, variants, args, reference, **options))


def move_to(device: torch.device) -> None:
    """The modules of all that is defined."""
    for definition in defined:
        for function in (definition.reference, *definition.variants.values()):
            move_modules(function, device)


def _amount(amount: Amount, is_backward: bool) -> float:
    value = (amount if isinstance(amount, tuple) else (amount, 0))[is_backward]
    if not 0 <= value < math.inf:
        raise BadInputError(f"nbytes and flops cannot be {value}; give a count, or leave them out")
    return value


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
        "bytes": _amount(definition.nbytes, problem.timed == "backward"),
        "flops": _amount(definition.flops, problem.timed == "backward"),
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
        first = self.problems[0].definition
        functions = {n: f for p in self.problems for n, f in p.definition.variants.items()}
        judge = first.check if first.reference is None else first.reference
        assert judge is not None
        cases = [
            _describe(problem) | {"opener": opener, "case": index}
            for index, problem in enumerate(self.problems)
        ]
        if len({str(sorted(case["params"].items())) for case in cases}) < len(cases):
            raise BadInputError(
                f"two cases of {first.name} look alike; tell them apart with `params`"
            )
        return {
            "name": first.name,
            "summary": f"Python functions against {name_of(judge)}",
            "variants": [{"name": n, "kernel": name_of(f)} for n, f in functions.items()],
            "cases": cases,
        }

# SPDX-License-Identifier: Apache-2.0
"""One pass of a definition, as the problem that harness/python/function_problem.h asks about."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch
from torch import Tensor

from flbench._harness.bridge import BadInputError, Description, Remote, Tensors
from flbench._verify import distributions, reasons
from flbench._verify.arguments import Draw, Signature, as_real
from flbench._verify.comparison import Comparison
from flbench._verify.definition import Definition
from flbench._verify.distributions import Distributions
from flbench._verify.expectation import Rules
from flbench._verify.module_state import ModuleState
from flbench._verify.reasons import refusing
from flbench._verify.reference import Reference, seed_generators
from flbench._verify.rounding import unrelated
from flbench._verify.shadow import unfused_attention

_PIECE = 1 << 22


class Finished(Protocol):
    """A variant, after its call."""

    def forget(self) -> None: ...

    def outputs(self) -> Sequence[Tensor | None]: ...

    def checked_result(self) -> Any: ...

    def misconduct(self) -> str | None: ...


def _count_not_finite(outputs: Sequence[Tensor]) -> int:
    flats = (y.reshape(-1) for y in outputs if y.is_floating_point())
    pieces = (
        piece.float() if piece.itemsize == 1 else piece for y in flats for piece in y.split(_PIECE)
    )
    return sum(int((~piece.isfinite()).sum()) for piece in pieces)


class FunctionProblem(Remote):
    def __init__(self, definition: Definition, device: torch.device, timed: str, seed: int) -> None:
        self.definition, self.device, self.timed, self.seed = definition, device, timed, seed
        self.args = (
            definition.args if definition.args or not definition.inputs else self._generated(seed)
        )
        self.signature = Signature(self.args, definition.kwargs)
        self.state = ModuleState(definition.reference)
        self.fixed_slots = definition.fixed_slots(self.signature, self.state)
        self.mutated = [
            i for i, place in enumerate(self.signature.places) if place in definition.mutates
        ]
        self.reference: Reference | None = None
        self.variant: Finished | None = None
        self.distribution = ""
        # The rest is found when the harness opens it.
        self.draw = self.standard = Draw((), ())
        self.name: tuple[object, ...] = ()
        self.models: list[Tensor] = []
        self.devices: list[torch.device] = []
        self.result_count = self.standard_not_finite = 0
        self.has_gradient: list[bool] = []
        self.comparison: Comparison | None = None

    def _generated(self, seed: int) -> Sequence[Any]:
        assert self.definition.inputs is not None
        seed_generators(self.device, seed)
        with refusing("`inputs`"), torch.enable_grad():
            found = self.definition.inputs(seed)
        return tuple(found) if isinstance(found, list | tuple) else (found,)

    def for_pass(self, timed: str) -> "FunctionProblem":
        other = copy.copy(self)
        other.timed = timed
        return other

    def close(self) -> None:
        self.comparison = self.variant = None
        self.draw = self.standard = Draw((), ())
        self.state.restore()

    # Opening

    def _open(self) -> Description:
        draw = self.signature.split(self.args, self.definition.kwargs, self.device)
        self.standard = replace(
            draw, state=[slot.original for slot in self.state.slots], seed=unrelated(self.seed, -2)
        )
        self.draw, self.distribution = self.standard, ""
        if self.definition.reference is not None:
            self.reference = Reference(
                self.definition.reference, self.signature, self.state, self.mutated
            )
            with refusing("the reference"):
                self._survey(self.reference)
        self.distributions = Distributions(
            self.signature, self.standard, self.state.slots, self.definition.fixed, self.fixed_slots
        )
        phases = self.distributions.phases()
        redraws = bool(self.definition.inputs) or not any(phases[: len(self.signature.models)])
        return {
            "roles": [self._role(index) | {"phase": phase} for index, phase in enumerate(phases)],
            "distributions": [name for name in self.distributions.names() if self._tries(name)],
            "redraws": redraws,
            "pieces": len(self.comparison.pieces) if self.comparison else 0,
        }

    def _tries(self, distribution: str) -> bool:
        """Only a reference can tell which other values are in the domain."""
        if self.definition.inputs:
            return distribution in (distributions.CONSTANTS, distributions.STATE) and bool(
                self.state.slots
            )
        takes_any = getattr(self.definition.check, "takes_any_values", False)
        return self.reference is not None or (takes_any and distribution in distributions.OF_VALUES)

    def _role(self, index: int) -> Description:
        if index >= len(self.signature.places):
            return {"name": "its incoming gradient", "access": "read"}
        name = f"argument {self.signature.places[index]!r}"
        if index in self.mutated:
            return {"name": name, "access": "mutated"}
        if self.reference and index in self.reference.written:
            return {"name": name, "access": "scratch"}
        why = (
            "the reference leaves alone"
            if self.definition.is_imported
            else "`mutates` does not name"
        )
        return {"name": f"{name}, which {why}", "access": "read"}

    def _survey(self, reference: Reference) -> None:
        call = reference.survey(self.standard)
        self.result_count = len(call.results)
        if self.timed == "backward":
            self.standard = self.draw = self.standard.with_tensors(
                [*self.standard.tensors, *self._incoming_gradients(call.results)]
            )
            reference.is_backward = True
            try:
                call = reference.call(self.standard)
            except NotImplementedError as error:
                raise BadInputError(
                    f"the reference has no gradients: {error}; give passes='forward'"
                ) from error
            self.has_gradient = [gradient is not None for gradient in call.gradients]
        outputs = reference.real_outputs(call)
        if not outputs:
            raise BadInputError("the reference gives no tensor; return one, or use `mutates`")
        if failure := self._failure_of_check(self.result_for_check(call.result, call.operands)):
            raise BadInputError(f"the reference does not pass: {failure}; fix one of the two")
        self.models = [output.to("meta") for output in outputs]
        self.devices = [output.device for output in outputs]
        self.standard_not_finite = _count_not_finite(outputs)
        del call, outputs
        if not (reference.is_random and self.definition.check):
            self._start_comparing(reference)

    def _incoming_gradients(self, results: Sequence[Tensor]) -> list[Tensor]:
        generator = torch.Generator(self.device).manual_seed(unrelated(self.seed, -1))
        usual = self.signature.usual_dtype
        rounded = (
            usual.to_real()
            if usual.itemsize > 1 and (usual.is_floating_point or usual.is_complex)
            else torch.float32
        )
        return [
            torch.randn(y.shape, generator=generator, device=self.device, dtype=rounded).to(y.dtype)
            for y in map(as_real, results)
        ]

    def _start_comparing(self, reference: Reference) -> None:
        comparison = Comparison(reference, self.standard, [model.shape for model in self.models])
        comparison.bind(self.standard, (self.seed, "", 0, 0, 0), self._rules())
        first = comparison.expectation(comparison.pieces[0])
        repeats = all(
            again is None or torch.allclose(again.double(), first.values[i], 1e-6, 1e-9, True)
            for i, again in enumerate(first.run(None))
        )
        if repeats and comparison.reference_is_sound():
            self.comparison = comparison
        elif not self.definition.check:
            raise BadInputError(reasons.DISAGREES if repeats else reasons.DOES_NOT_REPEAT)

    # Inputs

    def _is_sound(self, draw: Draw) -> bool:
        """Whether the reference takes these inputs, and is as finite as on the caller's."""
        if not self.reference:
            return True
        try:
            is_f16 = any(tensor.dtype == torch.float16 for tensor in draw.tensors)
            with unfused_attention() if is_f16 and not self._is_sliced() else torch.no_grad():
                call = self.reference.call(draw)
        except Exception:
            return False
        if not set(self.reference.changed_slots(draw)) <= set(self.reference.mutated_slots):
            return False
        outputs = self.reference.real_outputs(call)
        return _count_not_finite(outputs) <= 2 * self.standard_not_finite and not (
            self._failure_of_check(self.result_for_check(call.result, call.operands), draw)
        )

    def _is_sliced(self) -> bool:
        return bool(self.comparison and self.comparison.slicing)

    def _drawn(self, seed: int, distribution: str) -> Draw | None:
        if distribution:
            return self.distributions.draw(seed, distribution, self._is_sound, self.standard)
        if seed == self.seed:
            return self.standard
        base = replace(self.standard, seed=unrelated(seed, -2))
        if not self.definition.inputs:
            return self.distributions.draw(seed, distributions.FRESH, self._is_sound, base) or base
        draw = self.signature.split(self._generated(seed), self.definition.kwargs, self.device)
        gradients = base.tensors[len(draw.tensors) :]
        return replace(
            base, tensors=[*draw.tensors, *(g.roll(seed) for g in gradients)], others=draw.others
        )

    def arguments(self, values: list[Any]) -> Tensors:
        seed, distribution = values
        self.take_over(None)
        self.draw = self.standard
        if self.comparison:
            self.comparison.bind(self.standard, None, Rules())
        with refusing("the making of other inputs"):
            draw = self._drawn(seed, distribution)
        if draw is None:
            raise NotImplementedError("the reference breaks down on them")
        self.draw, self.distribution, self.name = draw.with_tensors(()), distribution, tuple(values)
        return draw.tensors

    def take_over(self, variant: Finished | None) -> None:
        """Only one variant at a time holds outputs."""
        if self.variant is not None and self.variant is not variant:
            self.variant.forget()
        self.variant = variant

    # Checking

    def _rules(self) -> Rules:
        return Rules(
            self.definition.atol,
            self.definition.rtol,
            is_callers_scale=not self.distribution,
            worst_case_sums=self.distribution == distributions.OUTLIERS,
            breaks_ties=self.definition.check is not None,
        )

    def bind(self, values: list[Any]) -> None:
        *tensors, shuffle, edit, mantissa_bits = values
        self.draw = self.draw.with_tensors(tensors)
        if self.comparison:
            self.comparison.bind(
                self.draw, (*self.name, shuffle, edit, mantissa_bits), self._rules()
            )

    def result_for_check(self, result: Any, operands: Sequence[Tensor]) -> Any:
        mutated = [operands[index] for index in self.mutated]
        parts = mutated if result is None else [result, *mutated]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def _failure_of_check(self, result: Any, draw: Draw | None = None) -> str | None:
        if self.definition.check is None:
            return None
        draw = draw or self.draw
        copies = draw.with_tensors([tensor.clone() for tensor in draw.tensors])
        args, kwargs = self.signature.join(draw, self.signature.operands(copies))
        try:
            with torch.no_grad():
                verdict = self.definition.check(result, *args, **kwargs)
        except Exception as error:
            return f"the check raised {reasons.described(error)}"
        is_flag = isinstance(verdict, bool) or (
            torch.is_tensor(verdict) and verdict.dtype == torch.bool
        )
        return (
            "the check returned False" if is_flag and not torch.as_tensor(verdict).all() else None
        )

    def _misfit(self, outputs: Sequence[Tensor | None]) -> str | None:
        if len(outputs) != len(self.models):
            extra = len(self.models) - self.result_count
            return f"it gave {max(0, len(outputs) - extra)} outputs, not {self.result_count}"
        shapes = [model.shape for model in self.models]
        if self.comparison and not self._is_sliced():
            shapes = [value.shape for value in self.comparison.expectation(None).values.values()]
        for output, model, shape, device in zip(
            outputs, self.models, shapes, self.devices, strict=True
        ):
            assert output is not None
            if cause := reasons.misfit(output, model, shape, self.signature.usual_dtype):
                return cause
            if output.device != device:
                return "its output is on another device"
        return None

    def _failure(self) -> str | None:
        if self.variant is None:
            return "it produced no output"
        if failure := self.variant.misconduct():
            return failure
        if self.reference and (failure := self._misfit(self.variant.outputs())):
            return failure
        return self._failure_of_check(self.variant.checked_result())

    def expected(self, values: list[Any]) -> Tensors:
        assert self.comparison is not None
        assert self.variant is not None
        outputs = [output for output in self.variant.outputs() if output is not None]
        with refusing("the reference"):
            return self.comparison.piece(values[0], values[1], outputs)

    def _holds(self) -> bool:
        if self.definition.inputs and not self.distribution:
            return True
        return self._is_sound(self.draw) and (
            not self.comparison or self.comparison.reference_is_sound()
        )

    def _notes(self) -> Description:
        assert self.comparison is not None
        reference, is_vague = self.comparison.reference, self.comparison.is_vague()
        if self.definition.is_imported:
            advice = reasons.READ_WEIGHTS if self.distribution == distributions.CONSTANTS else ""
            return {"warning": reasons.IS_VAGUE if is_vague else "", "advice": advice}
        return {
            "warning": reasons.IS_VAGUE if is_vague else reasons.warning_of_scratch(reference),
            "advice": reasons.advice(reference, self.distribution, bool(self.definition.check)),
        }

    def answer(self, message: Description) -> Any:
        if message["do"] == "open":
            return self._open()
        if message["do"] == "notes":
            return self._notes()
        with refusing("the reference"):
            return self._holds() if message["do"] == "holds" else {"failure": self._failure()}

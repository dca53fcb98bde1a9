# SPDX-License-Identifier: Apache-2.0
"""One function under test, called on a problem's inputs."""

from typing import Any

from torch import Tensor

from flbench._harness.bridge import Description, Tensors
from flbench._harness.calls import TimedCall, tensors_in
from flbench._verify import distributions
from flbench._verify.arguments import Draw, as_real
from flbench._verify.module_state import Link, ModuleState, Slot, links_between, same_values
from flbench._verify.passed_outputs import PassedOutputs, guard_outputs
from flbench._verify.problem import FunctionProblem
from flbench._verify.reference import incoming_gradients, is_all_among, seed_generators


class FunctionVariant(TimedCall):
    def __init__(
        self, problem: FunctionProblem, state: ModuleState, description: Description
    ) -> None:
        function = problem.definition.variants[description["name"]]
        self.problem, self.state = problem, state
        super().__init__(function, problem.timed, "repeats" in description)
        self.is_grad_enabled = problem.definition.is_grad_enabled
        reference = problem.reference
        if self.repeats and (
            problem.mutated or (reference and (reference.written or reference.mutated_slots))
        ):
            raise NotImplementedError("it works in place, so cannot be repeated; use another timer")
        if self.repeats and reference and reference.is_random and problem.comparison:
            raise NotImplementedError("it is random, so cannot be repeated; use another timer")
        links = links_between(problem.state, state)
        links = {s: link for s, link in links.items() if s.name not in problem.definition.unshared}
        self.has_own_state = state.is_module and all(
            slot in links for slot in problem.state.slots if slot.is_saved
        )
        # What has no tensor of its own may reach the reference's.
        self.links = {slot: links.get(slot) or Link(slot) for slot in problem.state.slots}
        self.unlinked = set(state.slots) - {link.slot for link in links.values()}

    def forget(self) -> None:
        super().forget()
        self.operands: list[Tensor] = []
        self.args, self.kwargs, self.leaves, self.seeds = (), {}, (), ()
        self.found: list[Tensor | None] | None = None
        self.changed_state: str | None = None

    def _load_state(self, draw: Draw) -> None:
        for slot in self.unlinked:
            slot.load(slot.original)
        for (slot, link), values in zip(self.links.items(), draw.state, strict=True):
            slot.load(values)
            if link.slot.tensor is not slot.tensor:
                link.slot.load(link.to_own(values))

    def bind(self, values: list[Any]) -> None:
        problem = self.problem
        self.forget()
        problem.take_over(self)
        if problem.distribution == distributions.STATE and not self.has_own_state:
            raise NotImplementedError(
                "it is not a module with the same tensors, so may hold copies"
            )
        self.draw = problem.draw.with_tensors(values)
        self._load_state(self.draw)
        self.operands = problem.signature.operands(self.draw)
        self.args, self.kwargs = problem.signature.join(self.draw, self.operands)
        seed_generators(problem.device, self.draw.seed)
        guard_outputs(self.function)
        if self.timed == "backward":
            assert problem.reference is not None
            weights = [self.links[slot].slot.tensor for slot in problem.reference.trained_slots]
            self.leaves = [tensor for tensor in self.operands if tensor.requires_grad]
            self.leaves += [weight if weight.requires_grad else None for weight in weights]
            self.start()
            self.seeds = incoming_gradients(self.draw, len(self.operands), self.roots)
        self.draw = self.draw.with_tensors(())

    def _gradients(self) -> list[tuple[str, Tensor | None]]:
        """Those that the reference has, each with what it is of."""
        problem = self.problem
        if not self.grads or not problem.reference:
            return []
        pairs = zip(problem.signature.places, self.operands, strict=True)
        names = [f"argument {place!r}" for place, operand in pairs if operand.requires_grad]
        found = list(zip(names, self.grads, strict=False))
        for slot, grad in zip(
            problem.reference.trained_slots, self.grads[len(names) :], strict=True
        ):
            found.append(
                (repr(slot.name), grad if grad is None else self._as_reference(slot, grad))
            )
        return [pair for pair, is_due in zip(found, problem.has_gradient, strict=True) if is_due]

    def _as_reference(self, slot: Slot, values: Tensor) -> Tensor:
        return self.links[slot].to_reference(values, slot.tensor)

    def _gather(self) -> list[Tensor | None]:
        """Before the reference runs, since it may share the modules."""
        problem, reference = self.problem, self.problem.reference
        results = list(super().collect())[len(self.grads) :]
        mutated = [self.operands[index] for index in problem.mutated]
        if reference and mutated and len(results) != problem.result_count:
            # To return what it has mutated, or not to, is a matter of style.
            if not results and reference.returns_only_mutated:
                results = list(mutated[: problem.result_count])
            elif problem.result_count == 0 and is_all_among(tensors_in(results), mutated):
                results = []
        updated = reference.mutated_slots if reference else []
        for (slot, link), values in zip(self.links.items(), self.draw.state, strict=True):
            own = link.slot.current()
            if (
                slot.is_saved
                and slot not in updated
                and not same_values(own, link.to_own(values).to(own.dtype))
            ):
                self.changed_state = slot.name
        state = [
            self._as_reference(s, self.links[s].slot.current()).detach().clone() for s in updated
        ]
        outputs = [*(grad for _, grad in self._gradients()), *results, *mutated, *state]
        return [output if output is None else as_real(output.detach()) for output in outputs]

    def run(self) -> None:
        self.found = None
        try:
            super().run()
        except NotImplementedError as error:
            if self.problem.definition.is_imported:  # or it could decline the trials that it fails
                raise RuntimeError(f"it declines some inputs: {error}") from error
            raise

    def outputs(self) -> list[Tensor | None]:
        if self.found is None:
            self.found = self._gather() if self.operands else []
        return self.found

    def collect(self) -> Tensors:
        return [output for output in self.outputs() if output is not None]

    def checked_result(self) -> Any:
        return self.problem.result_for_check(self.result, self.operands)

    def misconduct(self) -> str | None:
        self.outputs()
        if isinstance(self.function, PassedOutputs) and self.function.has_overrun():
            return "it writes outside the bounds of an output"
        if self.changed_state:
            return f"it changes the module's {self.changed_state!r}, which the reference does not"
        missing = [name for name, gradient in self._gradients() if gradient is None]
        return f"its backward gives no gradient for {', '.join(missing)}" if missing else None

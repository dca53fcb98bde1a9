# SPDX-License-Identifier: Apache-2.0
"""A benchmark as its author gives it: functions, their arguments, and how to judge them."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from flbench._harness.bridge import BadInputError
from flbench._harness.calls import Function
from flbench._verify.arguments import Signature
from flbench._verify.module_state import ModuleState, Slot

Amount = float | tuple[float, float]
"""Of the forward, or of the forward and the backward."""
Fixed = Collection[int | str | torch.nn.Module]


@dataclass
class Definition:
    name: str
    variants: Mapping[str, Function]
    args: Sequence[Any]
    reference: Function | None = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    check: Function | None = None
    inputs: Callable[[int], Any] | None = None
    mutates: Collection[int | str] = ()
    fixed: Fixed = ()
    nbytes: Amount = 0
    flops: Amount = 0
    atol: float | None = None
    rtol: float | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    is_grad_enabled: bool = field(default_factory=torch.is_grad_enabled)
    unshared: Collection[str] = ()
    """Those of the reference's tensors that a variant keeps in a form of its own."""
    is_imported: bool = False
    """A public set defines it, so no variant may narrow it, or be advised to."""

    def __post_init__(self) -> None:
        if self.reference is None and self.check is None:
            raise BadInputError("nothing is timed unverified; give reference= or check=")
        for name in ("reference", "check", "inputs"):
            if getattr(self, name) is not None and not callable(getattr(self, name)):
                raise BadInputError(f"`{name}` cannot be called; give a function")
        if any(v is not None and not 0 <= v < math.inf for v in (self.atol, self.rtol)):
            raise BadInputError("atol and rtol must be finite and not negative")

    def fixed_slots(self, signature: Signature, state: ModuleState) -> set[Slot]:
        """Also refuses a name in `fixed` or `mutates` that names nothing."""
        found: set[Slot] = set()
        for place in self.fixed:
            if isinstance(place, torch.nn.Module):
                modules = set(place.modules())
                found |= {slot for slot in state.slots if slot.module in modules}
            elif place not in signature.by_place:
                named = {s for s in state.slots if f"{s.name}.".startswith(f"{place}.")}
                if not named:
                    raise BadInputError(
                        f"there is no argument {place!r}; give a position, a keyword, or the name "
                        "of a module's tensor"
                    )
                found |= named
        for place in self.mutates:
            if place not in signature.by_place:
                raise BadInputError(f"there is no argument {place!r}; give a position or a keyword")
        return found

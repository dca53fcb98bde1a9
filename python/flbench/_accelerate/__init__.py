# SPDX-License-Identifier: Apache-2.0
"""Swaps flbench's operators into a model, by giving its modules other `forward` attributes."""

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from torch import nn

from flbench._accelerate import (
    activations,
    decoder_layers,
    experts,
    losses,
    mlps,
    norms,
    token_mixers,
    torch_modules,
)
from flbench._accelerate import swap as swapping
from flbench._accelerate.probe import UnsuitableError
from flbench._accelerate.registration import register_with_transformers

register_with_transformers()

Model = TypeVar("Model", bound=nn.Module)


def replacements(model: nn.Module) -> dict[str, str]:
    """The operator that accelerate() has put into each module, by the module's name."""
    return {
        name: operator
        for name, module in model.named_modules()
        if (operator := getattr(vars(module).get("forward"), "flbench_operator", None))
    }


def _summary(model: nn.Module, patched: list[str], unsuitable: Counter[tuple[str, str]]) -> str:
    counts = Counter(
        (operator, type(module).__name__)
        for module in model.modules()
        if (swap := swapping.swap_in(module))
        for operator in (swap.operator, *swap.also)
    )
    parts = [f"{operator} in {count} {kind}" for (operator, kind), count in counts.items()]
    text = f"flbench.accelerate: {', '.join(parts) or 'found nothing to replace'}"
    if patched:
        text += f"; left alone, since their forward is already replaced: {', '.join(patched)}"
    for (kind, reason), count in unsuitable.items():
        text += f"\n  left alone in {count} {kind}: {reason}"
    return text


def _find(
    module: nn.Module, keep_logits: bool, leave_alone: Callable[[str], None]
) -> swapping.Swap | None:
    finders: dict[str, Callable[[nn.Module], swapping.Swap | None]] = {
        "torch.nn": torch_modules.find,
        "the activation": activations.find,
        "the norm": norms.find,
        "the token mixer": partial(token_mixers.find, leave_alone=leave_alone),
        "the gated activation": mlps.find,
        "moe": experts.find,
        "add_rms_norm": decoder_layers.find,
        "the loss": (lambda _: None) if keep_logits else losses.find,
    }
    for part, find in finders.items():
        try:
            if swap := find(module):
                return swap
        except UnsuitableError as error:
            leave_alone(f"{part}: {error}")
    return None


def accelerate(model: Model, *, keep_logits: bool = False, quiet: bool = False) -> Model:
    """Makes a torch.nn or Hugging Face model call flbench's operators, in place, and returns it.

    Modules are recognized by their structure, and a probe confirms each swap. Classes, parameters,
    hooks and the state dict stay as they are. What was replaced, and what was left alone and why,
    is written to standard error, unless `quiet`; replacements() lists the former. A patch of what a
    swap stands in for keeps its effect, whether it is made before or after.

    A causal language model that is training and is given labels never forms its logits, and returns
    None for them. `keep_logits` leaves its head and loss alone.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"cannot accelerate a {type(model).__name__}; give a torch.nn.Module")
    patched: list[str] = []
    unsuitable: Counter[tuple[str, str]] = Counter()

    def leave_alone(module: nn.Module, reason: str) -> None:
        unsuitable[type(module).__name__, reason] += 1

    # Children come first, since a fusion builds on their swaps.
    for name, module in reversed(list(model.named_modules())):
        swapping.remove(module)
        swap = _find(module, keep_logits, partial(leave_alone, module))
        if swap is None:
            continue
        if swapping.is_patched(module, swap):
            patched.insert(0, name or "the model itself")
        else:
            swapping.Binding(module, type(module), swap)
    if not quiet:
        print(_summary(model, patched, unsuitable), file=sys.stderr)
    return model

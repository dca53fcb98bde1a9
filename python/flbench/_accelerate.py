# SPDX-License-Identifier: Apache-2.0
"""Swaps flbench's operators into a model, by giving its modules other `forward` attributes."""

import inspect
import sys
from collections import Counter
from typing import TypeVar

from torch import nn

from flbench import _swaps_hugging_face, _swaps_torch
from flbench._swap import SwappedForward

Model = TypeVar("Model", bound=nn.Module)


def replacements(model: nn.Module) -> dict[str, str]:
    """The operator that accelerate() has put into each module, by the module's name."""
    return {
        name: forward.operator
        for name, module in model.named_modules()
        if isinstance(forward := vars(module).get("forward"), SwappedForward)
    }


def _summary(model: nn.Module, passed_over: list[str]) -> str:
    counts = Counter(
        (operator, type(model.get_submodule(name)).__name__)
        for name, operator in replacements(model).items()
    )
    parts = [f"{operator} in {count} {kind}" for (operator, kind), count in counts.items()]
    text = f"flbench.accelerate: {', '.join(parts) or 'found nothing to replace'}"
    if passed_over:
        text += f"; left alone, since their forward is already replaced: {', '.join(passed_over)}"
    return text


def accelerate(model: Model, *, keep_logits: bool = False, quiet: bool = False) -> Model:
    """Makes a torch.nn or Hugging Face model call flbench's operators, in place, and returns it.

    Its classes, parameters, hooks and state dict stay as they are. What was replaced is written to
    standard error, unless `quiet`; replacements() lists it.

    A causal language model that is training and is given labels never forms its logits, and returns
    None for them. `keep_logits` leaves its head and loss alone.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"cannot accelerate a {type(model).__name__}; give a torch.nn.Module")
    passed_over = []
    for name, module in model.named_modules():
        if isinstance(vars(module).get("forward"), SwappedForward):
            del module.forward
        swap = _swaps_torch.find(module) or _swaps_hugging_face.find(module, keep_logits)
        if swap is None:
            continue
        if "forward" in vars(module):
            passed_over.append(name or "the model itself")
            continue
        forward = SwappedForward(swap.forward, module)
        forward.operator = swap.operator
        # Hugging Face's generate() and Trainer choose their arguments by it.
        own = inspect.signature(module.forward).parameters.values()
        forward.__signature__ = inspect.Signature([p.replace(annotation=p.empty) for p in own])
        module.forward = forward
    if not quiet:
        print(_summary(model, passed_over), file=sys.stderr)
    return model

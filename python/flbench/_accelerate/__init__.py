# SPDX-License-Identifier: Apache-2.0
"""Swaps flbench's operators into a model, by giving its modules other `forward` attributes."""

import sys
from collections import Counter
from typing import TypeVar

from torch import nn

from flbench._accelerate import hugging_face, torch_modules
from flbench._accelerate import swap as swapping

Model = TypeVar("Model", bound=nn.Module)


def replacements(model: nn.Module) -> dict[str, str]:
    """The operator that accelerate() has put into each module, by the module's name."""
    return {
        name: operator
        for name, module in model.named_modules()
        if (operator := getattr(vars(module).get("forward"), "flbench_operator", None))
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
    standard error, unless `quiet`; replacements() lists it. A patch of what a swap stands in for
    keeps its effect, whether it is made before or after.

    A causal language model that is training and is given labels never forms its logits, and returns
    None for them. `keep_logits` leaves its head and loss alone.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"cannot accelerate a {type(model).__name__}; give a torch.nn.Module")
    passed_over = []
    for name, module in model.named_modules():
        swapping.remove(module)
        swap = torch_modules.find(module) or hugging_face.find(module, keep_logits)
        if swap is None:
            continue
        if swapping.is_patched(module, swap):
            passed_over.append(name or "the model itself")
        else:
            swapping.Binding(module, type(module), swap)
    if not quiet:
        print(_summary(model, passed_over), file=sys.stderr)
    return model

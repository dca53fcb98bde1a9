# SPDX-License-Identifier: Apache-2.0
"""Swaps for the activation modules of Hugging Face's transformers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from flbench import ops
from flbench._accelerate.swap import Swap, own_forward

_GELU_FORMS = {
    "GELUActivation": "none",
    "GELUTanh": "tanh",
    "NewGELUActivation": "tanh",
    "PytorchGELUTanh": "tanh",
}


def _name_of(module: nn.Module) -> str:
    """Empty for a class that is not transformers' own."""
    kind = type(module)
    return kind.__name__ if kind.__module__.startswith("transformers.") else ""


def form_of(module: nn.Module) -> str | None:
    """Either "silu" or a GELU's `approximate`. None for any other module, and for one whose `act`
    has been made something else."""
    if type(module) is nn.SiLU or _name_of(module) == "SiLUActivation":
        return "silu"
    if type(module) is nn.GELU:
        return module.approximate
    form = _GELU_FORMS.get(_name_of(module))
    act = getattr(module, "act", None)
    if form is None or act is None or getattr(act, "__self__", None) is module:
        return form
    if isinstance(act, partial):
        return act.keywords.get("approximate", "none") if act.func is nn.functional.gelu else None
    return "none" if act is nn.functional.gelu else None


def function_of(form: str) -> Callable[[torch.Tensor], torch.Tensor]:
    return nn.functional.silu if form == "silu" else partial(nn.functional.gelu, approximate=form)


def _silu(module: nn.Module, input: torch.Tensor) -> torch.Tensor:
    return ops.silu(input)


def _gelu(module: nn.Module, input: torch.Tensor) -> Any:
    form = form_of(module)
    return own_forward(module, input) if form is None else ops.gelu(input, form)


def find(module: nn.Module) -> Swap | None:
    if _name_of(module) == "SiLUActivation":
        return Swap("silu", _silu, ("torch.nn.functional:silu",))
    if _name_of(module) in _GELU_FORMS:
        return Swap("gelu", _gelu, ("torch.nn.functional:gelu",))
    return None

# SPDX-License-Identifier: Apache-2.0
"""A substitute for a model's `apply_rotary_pos_emb`, if that turns halves as Llama's does."""

import inspect
import sys
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from flbench import ops
from flbench._accelerate import probe

NAME = "apply_rotary_pos_emb"
_STEPS = probe.CASTS | {"unsqueeze", "getitem", "chunk", "split", "cat", "neg", "mul", "add", "sub"}


@dataclass(frozen=True)
class Rotary:
    home: str
    heads: int
    """How many tensors it turns: a query and a key, or just one."""
    has_half_tables: bool
    """The tables have one value for each pair of channels."""
    turns_part: bool = False
    """Tables that are narrower than a head turn only its first channels."""
    promotes: bool = True
    """The results have the promoted type of the heads and the tables, and not that of the heads."""

    def compute(self, kernels: Any, *tensors: Tensor, unsqueeze_dim: int = 1) -> Any:
        tables = [table.unsqueeze(unsqueeze_dim) for table in tensors[self.heads :]]
        if self.has_half_tables:
            tables = [torch.cat((table, table), -1) for table in tables]
        turned = [kernels.rope(head, *tables) for head in tensors[: self.heads]]
        if not self.promotes:
            turned = [new.to(old.dtype) for new, old in zip(turned, tensors, strict=False)]
        return tuple(turned) if self.heads == 2 else turned[0]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == self.heads + 2 and not kwargs.keys() - {"unsqueeze_dim"}:
            width = args[-1].shape[-1] * (1 + self.has_half_tables)
            fits = self.turns_part or args[0].shape[-1] == args[-3].shape[-1] == width
            if fits and args[-1].dim() == 3:
                return self.compute(ops, *args, **kwargs)
        return getattr(sys.modules[self.home], NAME)(*args, **kwargs)


def _agrees(form: Rotary, function: Any, width: int) -> bool:
    """On heads of 16 channels."""
    with probe.probing() as p:
        args = [p.normal(2, 4, 3, 16), p.normal(2, 2, 3, 16)][: form.heads]
        args += [p.normal(2, 3, width // (1 + form.has_half_tables)) for _ in range(2)]
        try:
            wanted = probe.run_recorded(_STEPS, function, *args)
        except RuntimeError:  # the tables do not fit
            return False
        return p.agree(wanted, form.compute(probe.COMPOSED, *args), args)


def confirm(home: str, function: Any) -> Rotary:
    names = list(inspect.signature(function).parameters)
    heads = next((count for count in (1, 2) if names[count : count + 2] == ["cos", "sin"]), None)
    if heads is None:
        raise probe.UnsuitableError("its rotary embedding takes other arguments")
    forms = (Rotary(home, heads, has_half_tables) for has_half_tables in (False, True))
    form = next((form for form in forms if _agrees(form, function, 16)), None)
    if form is None:
        raise probe.UnsuitableError("its rotary embedding pairs other channels")
    with probe.probing() as p:
        head = p.normal(1, 1, 3, 16).bfloat16()
        table = p.normal(1, 3, 8 if form.has_half_tables else 16)
        dtype = function(*[head] * heads, table, table)[0].dtype
    return replace(form, turns_part=_agrees(form, function, 8), promotes=dtype == torch.float32)

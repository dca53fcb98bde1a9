# SPDX-License-Identifier: Apache-2.0
"""Hides from attention the padded queries that a training step's loss cannot depend on.

transformers' masks hide padded keys alone, so a query in right padding still attends to its whole
sequence.
"""

from contextvars import ContextVar
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from flbench._accelerate.swap import own_forward

# Their hooks shard, move or record tensors, and compute nothing from them.
_FRAMEWORKS = ("torch.distributed.", "transformers.", "peft.")
_OUTPUTS = ("output_hidden_states", "output_attentions", "output_router_logits")


def _has_foreign_hook(model: nn.Module) -> bool:
    hooks = [torch_module._global_forward_hooks, torch_module._global_forward_pre_hooks]
    for module in model.modules():
        if module is not model:
            hooks += module._forward_hooks, module._forward_pre_hooks
    return any(
        not str(getattr(getattr(hook, "func", hook), "__module__", "")).startswith(_FRAMEWORKS)
        for table in hooks
        for hook in table.values()
    )


class _Step:
    def __init__(self, model: Any, kwargs: dict[str, Any]) -> None:
        self.model, self.kwargs = model, kwargs
        self.masks: list[Tensor] = []

    @cached_property
    def is_needed(self) -> Tensor | None:
        """A query is not, if it and all after it are padding with no label to predict."""
        kwargs, config = self.kwargs, self.model.config
        is_real, labels = kwargs.get("attention_mask"), kwargs["labels"]
        if (
            not isinstance(is_real, Tensor)
            or is_real.dim() != 2
            or is_real.shape != labels.shape
            or kwargs.get("shift_labels") is not None
            or torch.is_tensor(kwargs.get("logits_to_keep"))
            or any(kwargs.get(name) or getattr(config, name, False) for name in _OUTPUTS)
            or _has_foreign_hook(self.model)
        ):
            return None
        predicts = F.pad(labels[:, 1:] != kwargs.get("ignore_index", -100), (0, 1))
        counts = (is_real != 0) | predicts.to(is_real.device)
        return counts.flip(1).cumsum(1).flip(1) > 0

    def hide_in(self, mask: Tensor) -> None:
        """In place and once, so that a checkpointed layer's second run finds the same mask."""
        if mask.dtype != torch.bool or any(mask is seen for seen in self.masks):
            return
        self.masks.append(mask)
        if self.is_needed is not None and mask.is_contiguous():
            rows = self.is_needed.to(mask.device)[:, None, :, None]
            if mask.shape[:-1] == rows.shape[:-1]:
                # A checkpoint that has saved the mask would refuse a new version of it.
                mask.data.logical_and_(rows)


_step: ContextVar[_Step | None] = ContextVar("flbench_step", default=None)


def forward_for_loss(model: Any, *args: Any, **kwargs: Any) -> Any:
    """The model's own forward, for a caller that gets no logits."""
    if torch.compiler.is_compiling():
        return own_forward(model, *args, **kwargs)
    token = _step.set(_Step(model, kwargs))
    try:
        return own_forward(model, *args, **kwargs)
    finally:
        _step.reset(token)


def hide_unneeded_queries(module: nn.Module, mask: Tensor) -> None:
    """For each attention layer, before it uses the mask."""
    is_eligible = getattr(module, "is_causal", False) and not torch.compiler.is_compiling()
    if is_eligible and (step := _step.get()) is not None:
        step.hide_in(mask)

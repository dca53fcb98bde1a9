# SPDX-License-Identifier: Apache-2.0
"""The optimizer step of flbench.ops."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from flbench.ops._subclasses import declines

__all__ = ["adamw"]


def adamw(
    params: Sequence[torch.Tensor],
    grads: Sequence[torch.Tensor],
    exp_avgs: Sequence[torch.Tensor],
    exp_avg_sqs: Sequence[torch.Tensor],
    max_exp_avg_sqs: Sequence[torch.Tensor],
    state_steps: Sequence[torch.Tensor],
    *,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    weight_decay: float = 1e-2,
    eps: float = 1e-8,
    amsgrad: bool = False,
    maximize: bool = False,
    grad_scale: torch.Tensor | None = None,
    found_inf: torch.Tensor | None = None,
    variant: str | None = None,
) -> None:
    """One step in place, as torch._fused_adamw_.

    Each of `state_steps` is an f32 tensor on the parameters' device that holds the number of this
    step, from 1. The caller advances it. `max_exp_avg_sqs` may be empty without `amsgrad`.
    """
    if not params:
        return
    lists = (params, grads, exp_avgs, exp_avg_sqs, max_exp_avg_sqs, state_steps)
    update: Callable[..., None] = partial(torch.ops.flbench.adamw.default, variant=variant)
    if declines("adamw", variant, *params, *grads):
        update = torch._fused_adamw_
    update(
        *lists,
        lr=lr,
        beta1=beta1,
        beta2=beta2,
        weight_decay=weight_decay,
        eps=eps,
        amsgrad=amsgrad,
        maximize=maximize,
        grad_scale=grad_scale,
        found_inf=found_inf,
    )

# SPDX-License-Identifier: Apache-2.0
"""The losses among flbench.ops."""

from typing import Any

import torch
import torch.nn.functional as F

from flbench.ops._autocast import autocast_dtype, cast_to
from flbench.ops._subclasses import declines, is_transformed

__all__ = ["cross_entropy", "linear_cross_entropy"]

REDUCTIONS = ("none", "mean", "sum")
"""In the order of ATen's numbers for them."""
_REDUCTION_NUMBERS = {name: number for number, name in enumerate(REDUCTIONS)}
_KERNEL_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def _number_of(reduction: str) -> int:
    if reduction not in REDUCTIONS:
        raise ValueError(f"{reduction!r} is not a valid reduction; use 'none', 'mean' or 'sum'")
    return _REDUCTION_NUMBERS[reduction]


def cross_entropy(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    variant: str | None = None,
) -> torch.Tensor:
    """As torch.nn.functional.cross_entropy. The logits are left as they are, and the backward reads
    them: no copy is made."""
    if size_average is not None or reduce is not None:
        averages, reduces = (flag is None or flag for flag in (size_average, reduce))
        reduction = "none" if not reduces else "mean" if averages else "sum"
    if declines("cross_entropy", variant, input, target, weight):
        return F.cross_entropy(
            input, target, weight, None, ignore_index, None, reduction, label_smoothing
        )
    operands = [input, target, weight]
    # Autocast makes the loss f32 on every device. The kernels can do so with no cast of the logits.
    is_widened = autocast_dtype(input) is not None and input.dtype in _KERNEL_DTYPES
    if is_widened and (weight is not None or target.is_floating_point()):
        operands, is_widened = cast_to(torch.float32, *operands), False
    result: torch.Tensor = torch.ops.flbench.cross_entropy.default(
        *operands,
        _number_of(reduction),
        ignore_index,
        label_smoothing,
        half_to_float=is_widened,
        variant=variant,
    )[0]
    return result


class _LossWithGradients(torch.autograd.Function):
    """A loss that is one number has gradients that are known but for a factor. So the forward works
    them out while it has each slice of logits, which saves forming the logits twice. Those of f16
    wait in f32, so that a GradScaler's factor still comes in time."""

    @staticmethod
    def forward(
        ctx: Any,
        input: torch.Tensor,
        weight: torch.Tensor,
        target: torch.Tensor,
        bias: torch.Tensor | None,
        class_weight: torch.Tensor | None,
        settings: tuple[int, int, float],
        variant: str | None,
    ) -> torch.Tensor:
        tensors = (input, weight, target, bias, class_weight)
        ctx.wanted = [ctx.needs_input_grad[place] for place in (0, 1, 3)]
        ctx.settings, ctx.variant = settings, variant
        one = input.new_ones((), dtype=torch.float32)
        kept_as = torch.float32 if input.dtype == torch.float16 else input.dtype
        results = torch.ops.flbench.linear_cross_entropy_backward.default(
            *tensors, *settings, one, ctx.wanted, kept_as, variant=variant
        )
        ctx.save_for_backward(*tensors, *results[:3])
        loss: torch.Tensor = results[3]
        return loss

    @staticmethod
    def backward(ctx: Any, dloss: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        saved = ctx.saved_tensors
        dtype = saved[0].dtype
        if torch.is_grad_enabled():  # for a second derivative, which the kept numbers do not have
            found = torch.ops.flbench.linear_cross_entropy_backward.default(
                *saved[:5], *ctx.settings, dloss, ctx.wanted, dtype, variant=ctx.variant
            )
        else:
            found = [
                None if kept is None else torch.ops.flbench.scale.default(kept, dloss).to(dtype)
                for kept in saved[5:]
            ]
        return found[0], found[1], None, found[2], None, None, None


def linear_cross_entropy(
    input: torch.Tensor,
    weight: torch.Tensor,
    target: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    class_weight: torch.Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    dtype: torch.dtype | None = None,
    variant: str | None = None,
) -> torch.Tensor:
    """cross_entropy(linear(input, weight, bias), target), without the full logits.

    The input is [..., hidden], the weight [classes, hidden], and the target has a class index for
    each token. The loss is worked out in f32 and returned as `dtype`, by default the input's. Under
    autocast the GEMMs take its type and the loss is f32, as the composition's would be.
    """
    if declines("linear_cross_entropy", variant, input, weight, target, bias, class_weight):
        logits = F.linear(input, weight, bias).flatten(0, -2)
        losses = F.cross_entropy(
            logits.to(torch.promote_types(logits.dtype, torch.float32)),
            target.flatten(),
            cast_to(torch.float32, class_weight)[0],
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=label_smoothing,
        )
        usual = input.dtype if autocast_dtype(input) is None else losses.dtype
        return (losses.view(target.shape) if reduction == "none" else losses).to(dtype or usual)
    if target.shape != input.shape[:-1]:
        raise ValueError(
            f"linear_cross_entropy: the target has shape {list(target.shape)}; it needs a label "
            f"for each of {list(input.shape[:-1])} tokens"
        )
    low = autocast_dtype(input)
    if low is not None and input.dtype in _KERNEL_DTYPES:
        input, weight = input.to(low), weight.to(low)
        bias, class_weight = (t if t is None else t.to(low) for t in (bias, class_weight))
        dtype = dtype or torch.float32

    tensors = (input.reshape(target.numel(), input.shape[-1]), weight, target.flatten(), bias)
    settings = (_number_of(reduction), ignore_index, label_smoothing)
    trained = [t for t in (input, weight, bias) if t is not None]
    suits_kernels = (
        input.dtype in _KERNEL_DTYPES
        and target.dtype == torch.int64
        and all(t.dtype == input.dtype for t in trained)
        and (
            class_weight is None
            or (class_weight.dtype == input.dtype and not class_weight.requires_grad)
        )
    )
    is_training = torch.is_grad_enabled() and any(t.requires_grad for t in trained)
    loss: torch.Tensor
    is_one_number = reduction != "none"
    if (
        is_training
        and suits_kernels
        and is_one_number
        and variant != "stock"
        and not is_transformed()
    ):
        loss = _LossWithGradients.apply(*tensors, class_weight, settings, variant)  # type: ignore[no-untyped-call]
    else:
        loss = torch.ops.flbench.linear_cross_entropy.default(
            *tensors, class_weight, *settings, variant=variant
        )
    return (loss.view(target.shape) if reduction == "none" else loss).to(dtype or input.dtype)

# SPDX-License-Identifier: Apache-2.0
"""A swap for a Hugging Face language model, which fuses its head into its loss.

The model's own forward runs, so its auxiliary losses stay as they are. It finds a head that only
promises logits, and a loss function that needs none.
"""

import sys
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from flbench import ops
from flbench._accelerate import probe, source
from flbench._accelerate.model_outputs import without_logits
from flbench._accelerate.padding import forward_for_loss
from flbench._accelerate.pending_logits import PendingHead, PendingLogits
from flbench._accelerate.swap import Swap, is_patched, is_unobserved, own_forward

_LOSSES = "transformers.loss.loss_utils"
_HEAD_AND_LOSS = (
    "torch.nn.modules.linear:Linear.forward",
    "torch.nn.functional:linear",
    "torch.nn.functional:cross_entropy",
    f"{_LOSSES}:fixed_cross_entropy",
    f"{_LOSSES}:ForCausalLMLoss",
)
_CAPPED_SLICE = 1024


def _without_ignored(hidden: Tensor, labels: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    """This waits for the count, which a compiled or captured step cannot do."""
    if torch.compiler.is_compiling() or (
        labels.is_cuda and torch.cuda.is_current_stream_capturing()
    ):
        return hidden, labels
    kept = (labels != ignore_index).nonzero().squeeze(1)
    if len(kept) in (0, len(labels)):
        return hidden, labels
    return hidden.index_select(0, kept), labels.index_select(0, kept)


def _capped_sum(logits: PendingLogits, hidden: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
    """A slice of tokens at a time. The backward forms each slice's logits again."""

    def of_slice(rows: Tensor, own_labels: Tensor) -> Tensor:
        squashed = (logits.head(rows) * logits.inner).tanh()
        capped = squashed * logits.outer
        return ops.cross_entropy(
            capped.float(), own_labels, ignore_index=ignore_index, reduction="sum"
        )

    slices = zip(hidden.split(_CAPPED_SLICE), labels.split(_CAPPED_SLICE), strict=True)
    return torch.stack([checkpoint(of_slice, *each, use_reentrant=False) for each in slices]).sum()


class _NextTokenLoss:
    """In place of ForCausalLMLoss."""

    def __init__(self) -> None:
        self.has_fused = False

    def __call__(self, logits: Any, labels: Tensor, *args: Any, **kwargs: Any) -> Any:
        is_pending = isinstance(logits, PendingLogits)
        if not is_pending or logits.computed is not None or len(args) > 1:
            given = logits.tensor() if is_pending else logits
            return sys.modules[_LOSSES].ForCausalLMLoss(given, labels, *args, **kwargs)
        self.has_fused = True
        ignore_index, count = kwargs.get("ignore_index", -100), kwargs.get("num_items_in_batch")
        if (shifted := kwargs.get("shift_labels")) is None:
            shifted = F.pad(labels[..., 1:], (0, 1), value=ignore_index)
        hidden, shifted = _without_ignored(
            logits.hidden.flatten(0, -2), shifted.flatten().to(logits.device), ignore_index
        )
        if logits.outer is not None:
            loss = _capped_sum(logits, hidden, shifted, ignore_index)
            count = (shifted != ignore_index).sum() if count is None else count
        else:
            bias = logits.head.bias
            if logits.inner != 1:
                hidden, bias = hidden * logits.inner, None if bias is None else bias * logits.inner
            loss = ops.linear_cross_entropy(
                hidden,
                logits.head.weight,
                shifted,
                bias,
                ignore_index=ignore_index,
                reduction="mean" if count is None else "sum",
                dtype=torch.float32,
            )
        if isinstance(count, Tensor):
            count = count.to(loss.device)
        return loss if count is None else loss / count


@dataclass(frozen=True)
class FusedLoss:
    head: str

    def __call__(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        head = getattr(model, self.head)
        returns_tuple = kwargs.get("return_dict") is False or not model.config.return_dict
        if not (
            model.training
            and kwargs.get("labels") is not None
            and not returns_tuple
            and type(head) is nn.Linear
            and "forward" not in vars(head)
            and is_unobserved(head)
            and model.loss_function is sys.modules[_LOSSES].ForCausalLMLoss
        ):
            return own_forward(model, *args, **kwargs)
        loss_function = _NextTokenLoss()
        own = {self.head: PendingHead(head), "_loss_function": loss_function}
        stand_in = object.__new__(type(model))
        vars(stand_in).update(vars(model), **own)
        if stand_in.loss_function is not loss_function:  # its class has been patched
            return own_forward(model, *args, **kwargs)
        output = forward_for_loss(stand_in, *args, **kwargs)
        vars(model).update({name: v for name, v in vars(stand_in).items() if name not in own})
        for name, value in list(output.items()):
            if isinstance(value, PendingLogits) and not (
                name == "logits" and loss_function.has_fused
            ):
                output[name] = value.tensor()
        return without_logits(output) if isinstance(output.get("logits"), PendingLogits) else output


def find(module: Any) -> Swap | None:
    kind = type(module)
    if (
        _LOSSES not in sys.modules
        or not hasattr(kind, "loss_function")
        or not hasattr(kind, "generate")
    ):
        return None
    projection = module.get_output_embeddings()
    head = next((name for name, child in module.named_children() if child is projection), None)
    if projection is None or not any(each is projection for each in module.modules()):
        return None
    if head is None or type(projection) is not nn.Linear:
        raise probe.UnsuitableError("its head is more than a linear layer")
    swap, names = (
        Swap("linear_cross_entropy", FusedLoss(head), _HEAD_AND_LOSS),
        source.names_in(kind.forward),
    )
    if "loss_function" not in names and not is_patched(module, swap):
        raise probe.UnsuitableError("it computes its loss by itself")
    return swap

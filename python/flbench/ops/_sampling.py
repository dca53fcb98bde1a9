# SPDX-License-Identifier: Apache-2.0
"""The sampler of flbench.ops."""

import torch
from torch import Tensor

from flbench.ops._operator import add_composition

__all__ = ["sample"]


def sample(
    logits: Tensor,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor = 0,
    top_p: float | Tensor = 1.0,
    min_p: float | Tensor = 0.0,
    *,
    seed: int | Tensor | None = None,
    variant: str | None = None,
) -> Tensor:
    """An int64 token for each row of logits [..., vocabulary].

    The temperature and the filters apply in the order of the arguments, as in transformers. A
    temperature of 0 takes a largest logit, and a top_k of 0 keeps all. Each setting, and the seed,
    is a number, or a tensor with one element or one for each row. The seed's default is drawn from
    the device's generator. A row with a NaN, +inf or nothing but -inf gets -1.
    """
    if logits.dim() == 0:
        raise ValueError("sample: the logits are a scalar; give [..., vocabulary]")
    if seed is None:
        seed = torch.randint(2**62, (), device=logits.device)
    elif not isinstance(seed, Tensor):
        seed = (seed + 2**63) % 2**64 - 2**63
    settings = (seed, temperature, top_k, top_p, min_p)
    scalars = [0 if isinstance(x, Tensor) else x for x in settings]
    tensors = [x.flatten() if isinstance(x, Tensor) else None for x in settings]
    rows = logits if logits.dim() == 2 else logits.unsqueeze(0).flatten(0, -2)
    tokens: Tensor = torch.ops.flbench.sample.default(rows, *scalars, *tensors, variant=variant)
    return tokens if logits.dim() == 2 else tokens.view(logits.shape[:-1])


def _composed(
    logits: Tensor,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
    seeds: Tensor | None = None,
) -> Tensor:
    """It draws from PyTorch's generator, and takes no setting for each row."""
    if logits.numel() == 0:
        return logits.new_full(logits.shape[:1], -1, dtype=torch.int64)
    ordered, order = logits.sort(descending=True)
    kept = ordered[:, : top_k if top_k > 0 else None].float()
    if temperature == 0:
        return order[:, 0].contiguous()
    shares = ((kept - kept[:, :1]) / temperature).softmax(1)
    is_out = (shares.cumsum(1) - shares > top_p) | (shares < min_p * shares[:, :1])
    races = shares.masked_fill(is_out, 0) / torch.empty_like(shares).exponential_()
    return order.gather(1, races.argmax(1, keepdim=True)).squeeze(1)


add_composition("sample", _composed)

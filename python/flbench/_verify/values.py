# SPDX-License-Identifier: Apache-2.0
"""Other values for one tensor, with the same structure and layout."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from flbench._verify.structure import Structure, distinct_elements, sample_of, span_of

Change = Callable[[Tensor, Generator], Tensor]
"""Gives other values for a run of elements."""

_PIECE = 1 << 22
_ALIGNMENT = 512
_OUTLIER_SHARE = 1 / 512


def uniform(like: Tensor, low: float, high: float, generator: Generator) -> Tensor:
    return torch.empty(like.shape, device=like.device).uniform_(low, high, generator=generator)


def jittered(values: Tensor, generator: Generator) -> Tensor:
    """Within the same bounds, if those include 0."""
    return values * uniform(values, 0.6, 1, generator)


def of_either_sign(values: Tensor, generator: Generator) -> Tensor:
    return values * uniform(values, -1, 1, generator).sign_()


def not_constant(values: Tensor, generator: Generator) -> Tensor:
    """Zeros become positive, as a variance or a rate has to be."""
    return torch.where(values == 0, 0.3, values) * uniform(values, 0.4, 1.6, generator)


def with_outliers(most_bits: float) -> Change:
    def change(values: Tensor, generator: Generator) -> Tensor:
        ranks = uniform(values, 0, 1, generator)
        is_outlier = ranks <= ranks.min().clamp(min=_OUTLIER_SHARE)
        bits = uniform(values, min(4, most_bits), most_bits, generator)
        return values * torch.exp2(bits * is_outlier)

    return change


def peak_of(tensor: Tensor) -> float:
    """Of the ordinary values in a sample: not the infinities, nor a mask's -1e9."""
    sizes = sample_of(tensor).double().abs().nan_to_num(0, 0).flatten()
    sizes = sizes[sizes > 0]
    return float(sizes[sizes < 1e3 * sizes.median()].max()) if len(sizes) else 1.0


def laid_out_as(model: Tensor, values: Tensor) -> Tensor:
    """`values` are for the model's distinct elements."""
    distinct, offset = distinct_elements(model), model.storage_offset() % _ALIGNMENT
    if values.stride() != distinct.stride() or values.storage_offset() != offset:
        memory = model.new_empty(offset + span_of(distinct))
        values = memory.as_strided(distinct.shape, distinct.stride(), offset).copy_(values)
    return values.as_strided(model.shape, model.stride())


def changed_floats(
    tensor: Tensor, structure: Structure, change: Change, generator: Generator
) -> Tensor:
    original = distinct_elements(tensor)
    values = original.clone()
    wide = torch.promote_types(torch.float32, values.dtype if values.itemsize > 1 else torch.half)
    limit = torch.finfo(values.dtype).max
    if structure is Structure.SYMMETRIC and change in (jittered, of_either_sign):
        # D A D is as definite as A is.
        factors = change(values.new_ones(values.shape[-1], dtype=wide), generator)
        return laid_out_as(tensor, values.copy_(values.to(wide) * factors.outer(factors)))
    for piece in values.as_strided((values.numel(),), (1,)).split(_PIECE):
        before = piece.to(wide)
        after = change(before, generator).clamp_(-limit, limit)
        is_kept = ~before.isfinite()
        if structure is Structure.TRIANGULAR:
            is_kept |= before == 0
        piece.copy_(after.where(~is_kept, before))
    if structure is Structure.SYMMETRIC:
        values.copy_(values.triu() + values.triu(1).mT)
    elif structure is Structure.SORTED:
        is_falling = bool((original[..., 0] > original[..., -1]).any())
        values.copy_(values.sort(descending=is_falling).values)
    elif structure in (Structure.PROBABILITIES, Structure.UNIT_VECTORS):
        order = 1 if structure is Structure.PROBABILITIES else 2
        values /= torch.linalg.vector_norm(values, order, -1, keepdim=True, dtype=wide)
    return laid_out_as(tensor, values)


def _permutation(count: int, seed: int, device: torch.device) -> Tensor:
    """It depends only on the count, so offsets, lengths and tables of one batch move together."""
    return torch.randperm(count, generator=Generator().manual_seed(seed)).to(device)


def _resampled(values: Tensor, seed: int) -> Tensor:
    """Along the longest dimension, so each other index keeps its own range."""
    dim = max(range(values.dim()), key=lambda d: values.shape[d])
    count = values.shape[dim]
    generator = Generator().manual_seed(seed)
    lines = values.movedim(dim, 0).reshape(count, -1)
    if len(lines.unique(dim=0) if lines.shape[1] <= 8 else lines[:, 0].unique()) < count:
        return values.index_select(
            dim, torch.randint(count, (count,), generator=generator).to(values.device)
        )
    # Distinct indices stay so. A common shift within their range gives other ones.
    moved = values.index_select(dim, _permutation(count, seed, values.device)).long()
    if values.dtype == torch.bool or values.min() < 0 or values.shape[dim] != values.shape[-1]:
        return moved.to(values.dtype)
    least = moved.amin(dim, keepdim=True)
    step = math.gcd(*sample_of(moved - least).flatten().tolist()) or 1
    width = moved.amax(dim, keepdim=True) - least + step
    shift = step * int(torch.randint(1 << 20, (), generator=generator))
    return ((moved - least + shift) % width + least).to(values.dtype)


def redrawn_integers(tensor: Tensor, structure: Structure, seed: int, keeps_all: bool) -> Tensor:
    """From their own values. With `keeps_all`, those only change places."""
    values = distinct_elements(tensor)
    if structure is Structure.SORTED:  # the same ends and the same gaps, in another order
        gaps = values.long().diff()[_permutation(len(values) - 1, seed, values.device)]
        values = torch.cat((values[:1], (values[0] + gaps.cumsum(0)).to(values.dtype)))
    elif structure is Structure.NONE and not keeps_all:
        values = _resampled(values, seed)
    else:
        values = values[_permutation(len(values), seed, values.device)]
    return laid_out_as(tensor, values)

# SPDX-License-Identifier: Apache-2.0
"""What a kernel may rely on in a caller's tensor, and so what every trial has to keep."""

import enum
from collections.abc import Callable, Collection

import torch
from torch import Tensor

_SAMPLE = 1 << 16
_LEAST_TO_TELL = 8
"""Fewer floats are too often in order by chance."""
_MOST_MASK_VALUES = 3


class Structure(enum.Enum):
    NONE = enum.auto()
    FIXED = enum.auto()
    """A causal mask, a table with repeated columns, or what the caller names."""
    CONSTANT = enum.auto()
    MASK = enum.auto()
    """Floats with a few whole values, such as 0 and -inf."""
    TRIANGULAR = enum.auto()
    SYMMETRIC = enum.auto()
    SORTED = enum.auto()
    """Along the last dimension."""
    PROBABILITIES = enum.auto()
    UNIT_VECTORS = enum.auto()
    COUNTS = enum.auto()
    """Integers that add up to another argument's size."""
    PADDED_ROWS = enum.auto()
    """Integers whose rows end in padding."""


def distinct_elements(tensor: Tensor) -> Tensor:
    """A view in which each expanded dimension has one element."""
    for dim in range(tensor.dim()):
        if tensor.stride(dim) == 0 and tensor.shape[dim] > 1:
            tensor = tensor.narrow(dim, 0, 1)
    return tensor


def span_of(tensor: Tensor) -> int:
    return 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def sample_of(tensor: Tensor) -> Tensor:
    """A corner of at most 65,536 elements."""
    for dim in range(tensor.dim()):
        rest = tensor.numel() // max(tensor.shape[dim], 1)
        tensor = tensor.narrow(dim, 0, min(tensor.shape[dim], max(1, _SAMPLE // max(rest, 1))))
    return tensor


def _is_constant(tensor: Tensor) -> bool:
    return bool((tensor == tensor[(0,) * tensor.dim()]).all())


def _is_mask(tensor: Tensor) -> bool:
    return torch.equal(tensor, tensor.round()) and len(tensor.unique()) <= _MOST_MASK_VALUES


def _is_sorted(tensor: Tensor) -> bool:
    later, earlier = tensor[..., 1:], tensor[..., :-1]
    return bool((later >= earlier).all() or (later <= earlier).all())


def _is_triangular(tensor: Tensor) -> bool:
    """Whether a strict triangle holds one value."""
    is_upper = torch.ones(tensor.shape[-2:], dtype=torch.bool, device=tensor.device).triu(1)
    return any(
        mask.sum() >= 3 and _is_constant(tensor[..., mask])
        for mask in (is_upper, torch.ones_like(is_upper).tril(-1))
    )


def _has_repeated_columns(tensor: Tensor) -> bool:
    halves = tensor.chunk(2, -1)
    return torch.equal(halves[0], halves[1]) or torch.equal(tensor[..., ::2], tensor[..., 1::2])


def _has_unit_rows(tensor: Tensor, order: int) -> bool:
    norms = torch.linalg.vector_norm(tensor, order, dim=-1, dtype=torch.float64)
    return bool(((norms - 1).abs() < max(1e-4, torch.finfo(tensor.dtype).eps)).all())


def _first_rows(tensor: Tensor) -> Tensor:
    while tensor.dim() > 2:
        tensor = tensor[0]
    return tensor[:_LEAST_TO_TELL] if tensor.dim() == 2 else tensor


def _float_structure(tensor: Tensor) -> Structure:
    def holds(test: Callable[[Tensor], bool], part: Tensor) -> bool:
        return test(part) and test(tensor)  # most fail on the part, which is cheap

    is_matrix = tensor.dim() >= 2 and min(tensor.shape[-2:]) >= 3
    corner = _first_rows(tensor)[..., :_LEAST_TO_TELL]
    is_triangular = is_matrix and holds(_is_triangular, corner)
    if holds(_is_mask, sample_of(tensor)):
        return Structure.FIXED if is_triangular else Structure.MASK
    if tensor.shape[-1] > 1 and holds(lambda t: _has_unit_rows(t, 1), _first_rows(tensor)):
        return Structure.PROBABILITIES if tensor.min() >= 0 else Structure.FIXED
    is_square = is_matrix and tensor.shape[-1] == tensor.shape[-2]
    if is_square and holds(lambda t: torch.allclose(t, t.mT, 8 * torch.finfo(t.dtype).eps), corner):
        return Structure.SYMMETRIC
    if is_triangular:
        return Structure.TRIANGULAR
    if tensor.shape[-1] < _LEAST_TO_TELL:
        return Structure.NONE
    if holds(lambda t: _has_unit_rows(t, 2), _first_rows(tensor)):
        return Structure.UNIT_VECTORS
    if holds(_is_sorted, sample_of(tensor)):
        return Structure.SORTED
    return Structure.FIXED if holds(_has_repeated_columns, _first_rows(tensor)) else Structure.NONE


def _integer_structure(tensor: Tensor, sizes: Collection[int]) -> Structure:
    if tensor.dim() == 1:
        if _is_sorted(tensor):
            return Structure.SORTED
        is_counts = tensor.dtype != torch.bool and tensor.min() >= 0 and int(tensor.sum()) in sizes
        return Structure.COUNTS if is_counts else Structure.NONE
    if (
        tensor.dtype == torch.bool
        and tensor.shape[-2] == tensor.shape[-1]
        and _is_triangular(tensor)
    ):
        return Structure.FIXED
    is_padded = (
        tensor.dtype.itemsize > 2 and bool((tensor[..., -1] < 0).any()) and _is_sorted(tensor < 0)
    )
    if tensor.shape[-1] > 1 and (is_padded or _is_sorted(tensor)):
        return Structure.PADDED_ROWS
    return Structure.NONE


def structure_of(tensor: Tensor, sizes: Collection[int]) -> Structure:
    """`sizes` are those of every argument's dimensions."""
    tensor = distinct_elements(tensor)
    if tensor.numel() == 0 or tensor.numel() > span_of(tensor):  # its elements overlap
        return Structure.FIXED
    if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):  # these cannot be compared
        return Structure.FIXED
    if tensor.is_floating_point() and tensor.dtype.itemsize == 1:
        tensor = tensor.bfloat16()
    if _is_constant(sample_of(tensor)) and _is_constant(tensor):
        return Structure.CONSTANT
    if tensor.is_floating_point():
        return _float_structure(tensor)
    return _integer_structure(tensor, sizes)

# SPDX-License-Identifier: Apache-2.0
"""Random noise that stands for rounding errors: Monte Carlo arithmetic."""

import math
import random
from functools import cache

import torch
from torch import Tensor

F32_EPSILON = torch.finfo(torch.float32).eps
_EPSILONS = 2
"""The noise is uniform within so many, which is four times the most that one rounding loses."""
_F16_UNDERFLOW = 2.0**-24
_MOST_IN_ORDER = 1 << 20
"""A longer sum in f32 is of no use unless it is split."""
_PIECE = 1 << 19


def unrelated(*seeds: int) -> int:
    """A seed whose numbers have nothing to do with those that a caller drew from a small one."""
    return random.Random(repr(seeds)).getrandbits(32)


@cache
def _uniform_pool(device: torch.device) -> Tensor:
    generator = torch.Generator(device).manual_seed(unrelated(0))
    return torch.empty(2 * _PIECE, dtype=torch.float64, device=device).uniform_(
        -1, 1, generator=generator
    )


def epsilon_of(dtype: torch.dtype) -> float:
    """An 8-bit float is only stored, so arithmetic on it is taken to be in f32."""
    return F32_EPSILON if dtype.itemsize == 1 else torch.finfo(dtype).eps


class Rounding:
    """The noise of one run, which follows from `seed`.

    `least_epsilon` is that of a type in which a kernel may keep any intermediate value.
    """

    def __init__(
        self, seed: int, least_epsilon: float, *, worst_case_sums: bool, breaks_ties: bool
    ) -> None:
        self.random = random.Random(seed)
        self.least_epsilon = least_epsilon
        self.worst_case_sums, self.breaks_ties = worst_case_sums, breaks_ties

    def epsilon(self, dtype: torch.dtype, terms: float = 1) -> float:
        """Of a sum that is accumulated in f32 at least, in any order, and stored as `dtype`.

        Its errors add up as a random walk does, unless large terms absorb the small ones.
        """
        stored = max(epsilon_of(dtype), self.least_epsilon)
        terms = min(terms, _MOST_IN_ORDER)
        growth = max(math.sqrt(terms), terms / 4 if self.worst_case_sums else 0)
        return max(stored, min(stored, F32_EPSILON) * growth)

    def epsilon_of_total(self, dtype: torch.dtype, terms: float) -> float:
        """The same, with the bias of a long sum of mostly small terms, such as squares."""
        epsilon = self.epsilon(dtype, terms)
        if epsilon_of(dtype) < F32_EPSILON:
            return epsilon
        return max(epsilon, math.pow(min(terms, _MOST_IN_ORDER) * F32_EPSILON, 1.5) / 32)

    def _uniform(self, like: Tensor) -> Tensor:
        if like.is_complex():
            return torch.complex(self._uniform(like.real), self._uniform(like.real))
        pool, count = _uniform_pool(like.device), like.numel()
        if count > _PIECE and not like.is_cpu:
            generator = torch.Generator(like.device).manual_seed(self.random.getrandbits(63))
            return pool.new_empty(like.shape).uniform_(-1, 1, generator=generator)
        sizes = [min(_PIECE, count - first) for first in range(0, max(count, 1), _PIECE)]
        pieces = [pool.narrow(0, self.random.randrange(_PIECE), size) for size in sizes]
        return (pieces[0] if len(pieces) == 1 else torch.cat(pieces)).view(like.shape)

    def factors(self, values: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
        """What to multiply by. Zeros, signs and infinities survive that."""
        amplitude = min(_EPSILONS * epsilon, 0.5)
        if torch.finfo(torch.float16).eps in (epsilon_of(dtype), self.least_epsilon):
            subnormal = values.abs().reciprocal_().mul_(_F16_UNDERFLOW).clamp_(amplitude, 1)
            return (self._uniform(values) * subnormal).add_(1)
        return (self._uniform(values) * amplitude).add_(1)

    def offsets(self, values: Tensor, epsilon: float) -> Tensor:
        """What to add, for the rounding of a value of size 1."""
        return self._uniform(values) * (_EPSILONS * epsilon)

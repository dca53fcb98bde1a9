# SPDX-License-Identifier: Apache-2.0
"""Checks for `flbench.bench(check=...)`, where a problem has several right answers.

Each function gives a check. That takes the outputs and then the call's arguments, of which the
first is the tensor in question, and raises AssertionError if the outputs are wrong.
"""

import math
from typing import Any

import torch
from torch import Tensor

_FALSE_ALARM_RATE = 1e-9


def _require(is_met: Tensor | bool, failure: str) -> None:
    if not torch.as_tensor(is_met).all():
        raise AssertionError(failure)


def _are_equal(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (a.isnan() & b.isnan())


def _values_and_indices(outputs: Any, best: Tensor) -> tuple[Tensor | None, Tensor | None]:
    if torch.is_tensor(outputs):
        # Integer keys look like indices, unless they are the right keys.
        are_keys = outputs.is_floating_point() or (
            outputs.dtype == best.dtype and torch.equal(outputs.sort().values, best.sort().values)
        )
        return (outputs, None) if are_keys else (None, outputs)
    _require(outputs is not None and len(outputs) == 2, "give values, indices, or the pair of them")
    return outputs[0], outputs[1]


class _Selection:
    takes_any_values = True
    """So the trials with other signs and sizes run without a reference."""

    def __init__(
        self, k: int | None, dim: int, descending: bool, ordered: bool, stable: bool
    ) -> None:
        self.k, self.dim, self.descending, self.ordered, self.stable = (
            k,
            dim,
            descending,
            ordered,
            stable,
        )

    def __call__(self, outputs: Any, input: Tensor, *_: Any, **__: Any) -> None:
        dim = self.dim
        in_order = input.sort(dim=dim, descending=self.descending, stable=True)
        count = input.shape[dim] if self.k is None else self.k
        best = in_order.values.narrow(dim, 0, count)
        values, indices = _values_and_indices(outputs, best)
        for found in (values, indices):
            if found is not None:
                _require(
                    found.shape == best.shape,
                    f"its shape is {list(found.shape)}, and should be {list(best.shape)}",
                )
        if indices is not None:
            indices = indices.long()
            _require((indices >= 0) & (indices < input.shape[dim]), "an index is out of range")
            _require(indices.sort(dim).values.diff(dim=dim) != 0, "an index is given twice")
            if self.stable:
                _require(indices == in_order.indices, "it is not the stable order")
            picked = input.gather(dim, indices)
            if values is not None:
                _require(_are_equal(values, picked), "a value is not the one at its index")
            values = picked
        assert values is not None
        chosen = values.sort(dim=dim, descending=self.descending).values
        _require(_are_equal(chosen, best), "it does not have the right elements")
        _require(not self.ordered or _are_equal(values, best), "its elements are out of order")


def topk(k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> _Selection:
    """For the values, the indices, or both as torch.topk gives them. Ties may go either way."""
    return _Selection(k, dim, largest, sorted, stable=False)


def sort(dim: int = -1, descending: bool = False, stable: bool = False) -> _Selection:
    """For the values, the indices, or both as torch.sort gives them."""
    return _Selection(None, dim, descending, True, stable)


class _Sampling:
    def __init__(
        self,
        logits: bool,
        temperature: float,
        top_k: int | Tensor | None,
        top_p: float | Tensor | None,
    ) -> None:
        """A tensor is a column, with a value for each row."""
        self.logits, self.temperature, self.top_k, self.top_p = logits, temperature, top_k, top_p

    def _weights(self, input: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities, and which tokens a tie or a rounding at the cut may let in."""
        scores = input.double() if self.logits else input.double().log()
        weights = (scores / self.temperature).softmax(-1).reshape(-1, input.shape[-1])
        ranked, order = weights.sort(descending=True)
        if self.top_k is not None:
            ranked = ranked * (torch.arange(ranked.shape[1], device=input.device) < self.top_k)
        before = (ranked.cumsum(-1) - ranked) / ranked.sum(-1, keepdim=True)
        top_p = 2 if self.top_p is None else self.top_p
        is_near = (before < top_p + max(1e-4, 2 * torch.finfo(input.dtype).eps)) & (ranked > 0)
        least = ranked.where(is_near, 2).amin(-1, keepdim=True)
        kept = torch.zeros_like(weights).scatter_(-1, order, ranked * (before < top_p))
        return kept / kept.sum(-1, keepdim=True), weights >= least

    def __call__(self, outputs: Tensor, input: Tensor, *_: Any, **__: Any) -> None:
        weights, is_allowed = self._weights(input)
        rows, tokens = weights.shape
        _require(not outputs.is_floating_point(), "its samples are not integers")
        _require(
            outputs.numel() > 0 and outputs.numel() % rows == 0,
            "it does not have samples for each row",
        )
        samples = outputs.reshape(rows, -1).long()
        _require((samples >= 0) & (samples < tokens), "a sample is out of range")
        _require(is_allowed.gather(-1, samples), "it samples a token that has no probability")
        # In any order of the tokens, a sample's place in the cumulative distribution is uniform.
        generator = torch.Generator(input.device).manual_seed(0)
        within = torch.rand(samples.shape, generator=generator, device=input.device)
        ranked, order = weights.sort(descending=True)
        by_rank = torch.empty_like(weights).scatter_(-1, order, ranked.cumsum(-1))
        count = samples.numel()
        limit = math.sqrt(
            math.log(2 / _FALSE_ALARM_RATE) / (2 * count)
        )  # Dvoretzky-Kiefer-Wolfowitz
        limit += 1 / count + 4 * torch.finfo(input.dtype).eps
        for cumulative in (by_rank, weights.cumsum(-1)):
            places = cumulative.gather(-1, samples) - within * weights.gather(-1, samples)
            steps = torch.arange(count, device=input.device) / count
            distance = float((places.flatten().sort().values - steps).abs().max())
            _require(
                distance <= limit,
                f"their cumulative distribution is {distance:.2f} off, and may be {limit:.2f}",
            )


def sampling(
    logits: bool = False,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
) -> _Sampling:
    """For tokens drawn with replacement from each row of probabilities, weights or logits.

    The cumulative distribution may be off by 3.3 / sqrt(samples), so give it thousands.
    """
    if temperature <= 0 or (top_k is not None and top_k < 1) or (top_p is not None and top_p <= 0):
        raise ValueError("temperature, top_k and top_p must be positive")
    return _Sampling(logits, temperature, top_k, top_p)

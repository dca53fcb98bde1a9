# SPDX-License-Identifier: Apache-2.0
"""Whether each set's own tolerance would pass a solution. It is recorded beside our verdict."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from flbench._verify.arguments import as_real
from flbench._verify.reference import seed_everything

_DRAWS = 3
_PIECE = 1 << 24

Draw = Callable[[int], Sequence[Any]]
Call = Callable[[Sequence[Any]], Sequence[Tensor]]
"""From arguments to finished results."""


@dataclass
class SetVerdict:
    reason: str = ""
    """Empty if it passes."""
    max_abs_error: float = 0
    max_rel_error: float = 0

    def fields(self) -> dict[str, Any]:
        errors = {"max_abs_error": self.max_abs_error, "max_rel_error": self.max_rel_error}
        finite = {name: value for name, value in errors.items() if math.isfinite(value)}
        return {"passes": not self.reason, "reason": self.reason, **finite}


class SetRule(ABC):
    is_binding = False
    """Whether it sees what our own trials cannot, so that its failure is ours too."""

    @abstractmethod
    def judge(self, reference: Call, solution: Call, draw: Draw, seed: int) -> SetVerdict: ...


def _floats(tensor: Tensor) -> Tensor:
    return (tensor.view(torch.uint8) if "float4" in str(tensor.dtype) else tensor).float()


class _Tolerance(SetRule):
    matched_ratio = 1.0
    least_divisor = 1e-8
    rejects_zeros = False

    @abstractmethod
    def is_close(self, found: Tensor, expected: Tensor) -> Tensor: ...

    def is_fatal(self, found: Tensor, expected: Tensor) -> Tensor | None:
        """The elements that fail an output, however few they are."""
        return None

    def _compare(self, found: Tensor, expected: Tensor, verdict: SetVerdict) -> str:
        if (found.shape, found.dtype) != (expected.shape, expected.dtype):
            return "an output has another shape or dtype"
        misses, fatal, is_zero, should_be_zero = 0, 0, True, True
        flats = (
            as_real(y).to(expected.device).reshape(-1).split(_PIECE) for y in (found, expected)
        )
        for x, y in zip(*(map(_floats, flat) for flat in flats), strict=True):
            if not x.numel():
                continue
            error = (x - y).abs_().nan_to_num_(math.inf, math.inf).masked_fill_(x == y, 0)
            relative = (error / y.abs().clamp_(min=self.least_divisor)).nan_to_num_(0, math.inf)
            verdict.max_abs_error = max(verdict.max_abs_error, float(error.max()))
            verdict.max_rel_error = max(verdict.max_rel_error, float(relative.max()))
            misses += int((~self.is_close(x, y)).sum())
            fatal += 0 if (mask := self.is_fatal(x, y)) is None else int(mask.sum())
            is_zero, should_be_zero = is_zero and not x.any(), should_be_zero and not y.any()
        if fatal:
            return f"{fatal} elements are not finite, or past the cap on the error"
        if misses > (1 - self.matched_ratio) * found.numel():
            return f"{misses} of {found.numel()} elements are outside its tolerance"
        is_blank = self.rejects_zeros and is_zero and not should_be_zero
        return "an output is all zeros" if is_blank else ""

    def judge(self, reference: Call, solution: Call, draw: Draw, seed: int) -> SetVerdict:
        verdict = SetVerdict()
        for trial in range(seed, seed + _DRAWS):
            expected = reference(draw(trial))
            args = draw(trial)
            # No set replays the reference's random numbers for the solution.
            seed_everything(expected[0].device, trial + _DRAWS)
            found = solution(args)
            if len(found) != len(expected):
                return SetVerdict(f"it gave {len(found)} outputs, not {len(expected)}")
            for x, y in zip(found, expected, strict=True):
                verdict.reason = verdict.reason or self._compare(x, y, verdict)
            if verdict.reason:
                break
            del expected, args, found
        return verdict


class KernelBenchRule(_Tolerance):
    def __init__(self, dtype: torch.dtype) -> None:
        self.tolerance = 1e-4 if dtype == torch.float32 else 1e-2

    def is_close(self, found: Tensor, expected: Tensor) -> Tensor:
        return torch.isclose(expected, found, self.tolerance, self.tolerance)


class SolRule(_Tolerance):
    rejects_zeros = True

    def __init__(self, tolerance: Mapping[str, Any]) -> None:
        self.atol, self.rtol = tolerance.get("max_atol", 1e-2), tolerance.get("max_rtol", 1e-2)
        self.matched_ratio = tolerance.get("required_matched_ratio", 0.99)
        self.cap = math.inf if (cap := tolerance.get("max_error_cap")) is None else cap
        self.allows_negative_inf = bool(tolerance.get("allow_negative_inf"))
        self.least_divisor = self.atol

    def is_close(self, found: Tensor, expected: Tensor) -> Tensor:
        return torch.isclose(found, expected, self.rtol, self.atol)

    def is_fatal(self, found: Tensor, expected: Tensor) -> Tensor:
        is_allowed = (found == expected) & expected.isneginf() & self.allows_negative_inf
        is_finite = found.isfinite() & expected.isfinite()
        return (~is_finite | ((found - expected).abs() > self.cap)) & ~is_allowed


class FlashInferRule(_Tolerance):
    def __init__(self, matched_ratio: float) -> None:
        self.matched_ratio = matched_ratio

    def is_close(self, found: Tensor, expected: Tensor) -> Tensor:
        return ~((found - expected).abs() > 1e-2 * expected.abs().clamp(min=1))

    def is_fatal(self, found: Tensor, expected: Tensor) -> Tensor:
        return ~found.isfinite()

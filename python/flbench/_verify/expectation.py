# SPDX-License-Identifier: Apache-2.0
"""What the outputs should be for one set of inputs, and how far off each element may be.

The tolerance is the envelope of runs with rounding noise, so it follows each element's own
conditioning: it is wide where terms cancel, and covers both sides of a decision that rounding can
flip.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from flbench._verify.rounding import Rounding

UNCHECKED = sys.float_info.max
_BEYOND_ENVELOPE = 1.25
_RMS_SHARE = 0.2
"""Sound kernels use about 0.05 of the tolerance as a whole, so this finds a small, wide error."""
_LEAST_FOR_RMS = 64
_BEYOND_NATIVE = 1.1 / _RMS_SHARE
_FLUSHED = 2.0**-90
"""An intermediate value below the normal range may be flushed, and then multiplied by much."""
_LARGEST_EXACT = 1 << 53


@dataclass(frozen=True)
class Rules:
    atol: float | None = None
    rtol: float | None = None
    is_callers_scale: bool = True
    """Whether the values are of the size for which `atol` was chosen."""
    worst_case_sums: bool = False
    breaks_ties: bool = False

    @property
    def is_given(self) -> bool:
        return self.atol is not None or self.rtol is not None


def deviation(found: Tensor, exact: Tensor) -> Tensor:
    """0 where either is not finite."""
    return (found.double() - exact).abs_().nan_to_num_(0, 0)


class Expectation:
    def __init__(
        self,
        native: Sequence[Tensor | None],
        run: Callable[[Rounding | None], Sequence[Tensor | None]],
        rules: Rules,
    ) -> None:
        """An output that is None is not expected here."""
        self.run, self.rules = run, rules
        exact = {i: value for i, value in enumerate(run(None)) if value is not None}
        self.values = {i: value.double() for i, value in exact.items()}
        self.long_integers = {
            i: value
            for i, value in exact.items()
            if value.dtype == torch.int64 and (self.values[i].abs() >= _LARGEST_EXACT).any()
        }
        """Those outputs that float64 cannot hold, such as hashes."""
        self.dtypes = {i: output.dtype for i, output in enumerate(native) if output is not None}
        self.native_errors: dict[int, Tensor] = {}
        for index, value in self.values.items():
            output = native[index]
            assert output is not None
            if output.shape != value.shape:  # it depends on values that rounding has moved
                self.values[index] = value = output.double()
            error = (output.double() - value).abs_()
            if not error.sum().isfinite():
                is_same = (output.double() == value) | (output.double().isnan() & value.isnan())
                error = error.nan_to_num_(torch.inf, torch.inf).masked_fill_(is_same, 0)
            self.native_errors[index] = error
        self.envelopes: dict[float, tuple[int, dict[int, Tensor]]] = {}

    def envelope(self, index: int, least_epsilon: float, runs: int) -> Tensor | None:
        """Of so many runs at least; None if there has been none."""
        done, envelopes = self.envelopes.get(least_epsilon, (0, {}))
        for seed in range(done, runs):
            rounding = Rounding(
                seed,
                least_epsilon,
                worst_case_sums=self.rules.worst_case_sums,
                breaks_ties=self.rules.breaks_ties,
            )
            for i, found in enumerate(self.run(rounding)):
                if found is not None and found.shape == self.values[i].shape:
                    error = deviation(found, self.values[i])
                    envelopes[i] = torch.maximum(envelopes[i], error) if i in envelopes else error
            self.envelopes[least_epsilon] = seed + 1, envelopes
        return envelopes.get(index)

    def tolerance(
        self, index: int, least_epsilon: float, runs: int, is_index: bool
    ) -> tuple[Tensor, float]:
        """Beyond the last place; and the share of it that may be used as a whole, or 0 for all."""
        value, native_error, rules = self.values[index], self.native_errors[index], self.rules
        is_discrete = not self.dtypes[index].is_floating_point or self.dtypes[index].itemsize == 1
        is_derived = not rules.is_given or is_discrete or not rules.is_callers_scale
        if rules.is_given and not rules.is_callers_scale and not is_discrete:
            least_epsilon = torch.finfo(torch.bfloat16).eps
        envelope = self.envelope(index, least_epsilon, runs) if is_derived else None
        has_rms_limit = not (rules.is_given or is_discrete)
        tolerance = native_error * (_BEYOND_NATIVE if has_rms_limit else 1)
        if envelope is not None:
            tolerance = torch.maximum(tolerance, envelope * _BEYOND_ENVELOPE)
        if self.dtypes[index] in (torch.float32, torch.bfloat16):
            tolerance.clamp_(min=_FLUSHED)
        if is_index:  # which other index wins is no matter of distance
            tolerance.masked_fill_(tolerance > 0, UNCHECKED)
        if rules.is_given:
            given = value.abs().nan_to_num_(0, 0).mul_(rules.rtol or 0).add_(rules.atol or 0)
            tolerance = torch.maximum(tolerance, given)
        is_limited = has_rms_limit and value.numel() >= _LEAST_FOR_RMS
        return tolerance.clamp_(max=UNCHECKED), _RMS_SHARE if is_limited else 0

    def is_vague(self) -> bool:
        """Whether zeros would pass for most of an output, by the runs made so far."""
        return any(
            2 * (envelope > self.values[index].abs()).sum() > envelope.numel()
            for _, envelopes in self.envelopes.values()
            for index, envelope in envelopes.items()
        )

    def is_far_from_native(self, least_epsilon: float) -> bool:
        """Whether the reference as written gives something else than rounding could explain."""
        for index, value in self.values.items():
            error = self.native_errors[index]
            is_off = error > 0.25 * value.abs()
            if 5 * is_off.sum() <= is_off.numel():
                continue
            envelope = self.envelope(index, least_epsilon, 8)
            assert envelope is not None
            is_off &= error > 4 * envelope + torch.finfo(torch.float16).smallest_normal
            if 5 * is_off.sum() > is_off.numel():
                return True
        return False

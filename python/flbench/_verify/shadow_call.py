# SPDX-License-Identifier: Apache-2.0
"""One ATen operation of a shadow run: as written, and then on the shadows, with any noise."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from flbench._verify.operations import (
    NORMS,
    RANKING,
    SOFTMAXES,
    Floor,
    Kind,
    Operation,
    kind_of,
    terms_of,
)
from flbench._verify.rounding import F32_EPSILON, Rounding, epsilon_of
from flbench._verify.shadow_storage import Entry, Shadows, is_inexact, wide_dtype

Named = dict[str, Any]

_RUNNING_STATISTICS = ("running_mean", "running_var")
_SATURATION = 8
"""Past this, an activation is exactly 0 or its input."""
_TIE_BREAKING = 2.0**-40


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else (value,)


def _mapped(value: Any, convert: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, list | tuple):
        return [convert(item) if is_inexact(item) else item for item in value]
    return convert(value) if is_inexact(value) else value


class ShadowCall:
    """One operation, as written and on the shadows."""

    def __init__(
        self,
        shadows: Shadows,
        rounding: Rounding | None,
        func: OpOverload,
        operation: Operation,
        named: Named,
    ) -> None:
        self.shadows, self.rounding = shadows, rounding
        self.func, self.operation, self.named = func, operation, named
        self.kind = kind_of(operation, named)
        self.written = operation.written
        if "batch_norm" in operation.name and named.get("training"):  # its schema does not say
            self.written = self.written.union(_RUNNING_STATISTICS)
        self.tensors = [t for value in named.values() for t in _items(value) if torch.is_tensor(t)]
        self.inputs = [tensor for tensor in self.tensors if is_inexact(tensor)]
        self.entries = [shadows.entry(tensor) for tensor in self.inputs]
        self.targets = [
            tensor
            for name in named
            if name in self.written
            for tensor in _items(named[name])
            if is_inexact(tensor)
        ]
        self.terms = 1.0

    def _on_rounded_shadows(self) -> Any:
        """For what has no fp64 form."""
        return self.func(
            **{
                name: value
                if name in self.written
                else _mapped(value, lambda t: self.shadows.wide(t).to(t.dtype))
                for name, value in self.named.items()
            }
        )

    def run(self) -> Any:
        if self.operation.is_random:
            result = self._on_rounded_shadows()
            if self.inputs:
                self._settle(result, result, were_targets_updated=False)
            return result
        result = self.func(**self.named)
        outputs = [item for item in _items(result) if is_inexact(item)]
        if not self.tensors or not (self.inputs or outputs):
            return result
        if (
            outputs
            and not self.targets
            and any(outputs[0].untyped_storage() is t.untyped_storage() for t in self.inputs)
        ):
            return result  # a view that its schema does not declare
        if self.rounding and self.kind is Kind.ACCUMULATING and self.inputs:
            self.terms = terms_of(self.operation, self.named, self.inputs, outputs or self.targets)
        try:
            wide = self.func(**{n: self._wide_argument(n, v) for n, v in self.named.items()})
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, NotImplementedError):
            stand_in = result
            with suppress(RuntimeError):  # noise may have taken an argument out of its range
                stand_in = result if self.targets else self._on_rounded_shadows()
            return self._settle(result, stand_in, were_targets_updated=False)
        return self._settle(result, wide, were_targets_updated=True)

    def _wide_argument(self, name: str, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return wide_dtype(value)
        if name == "half_to_float":
            return False
        if not self.inputs and self.kind is Kind.POINTWISE and torch.is_tensor(value):
            return value.double()  # integers, with a result that is not one
        if self.rounding is None or name in _RUNNING_STATISTICS:
            return _mapped(value, self.shadows.wide)
        return _mapped(value, lambda tensor: self._noisy_input(tensor, name in self.written))

    def _noisy_input(self, tensor: Tensor, is_written: bool) -> Tensor:
        """A kernel's result is right if it is exact for inputs that are a rounding off."""
        rounding, wide = self.rounding, self.shadows.wide(tensor)
        assert rounding is not None
        if self.operation.name in RANKING and rounding.breaks_ties:
            return wide + rounding.offsets(wide, _TIE_BREAKING) * wide.abs().clamp(
                2.0**-200, 2.0**200
            )
        if self.kind in (Kind.EXACT, Kind.CAST):
            return wide
        entry = self.shadows.entry(tensor)
        is_term = self.kind is Kind.ACCUMULATING and self.operation.sums_its_inputs
        if entry.holds_whole_numbers() or (entry.is_noisy and not is_term):
            return wide
        epsilon = rounding.epsilon(tensor.dtype, self.terms if is_term else 1)
        factors = rounding.factors(wide, epsilon, tensor.dtype)
        return wide.mul_(factors) if is_written else factors.mul_(wide)

    def _is_rounded(self, native: Tensor, wide: Tensor) -> bool:
        if self.kind is Kind.EXACT or native.dtype.itemsize == 1:
            return False
        epsilon = epsilon_of(native.dtype)
        source = self.tensors[-1]
        if self.kind is Kind.CAST and is_inexact(source) and epsilon_of(source.dtype) >= epsilon:
            return False
        if wide.is_complex() or not all(entry.holds_whole_numbers() for entry in self.entries):
            return True
        assert self.rounding is not None
        largest = 2 / self.rounding.epsilon(native.dtype)
        return not torch.equal(wide, wide.round().clamp_(-largest, largest))

    def _may_sum_squares(self) -> bool:
        first = self.shadows.wide(self.inputs[0])
        return not self.operation.is_linear or first.is_complex() or bool(first.min() >= 0)

    def _add_noise(self, native: Tensor, wide: Tensor) -> bool:
        if native.dtype.itemsize == 1:  # a cast to 8 bits is quantization, and no rounding error
            wide.copy_(wide.to(native.dtype))
        rounding = self.rounding
        if rounding is None or not self._is_rounded(native, wide):
            return False
        epsilon = rounding.epsilon(native.dtype, self.terms)
        biased = rounding.epsilon_of_total(native.dtype, self.terms)
        if biased > epsilon and self._may_sum_squares():
            epsilon = biased
        wide.mul_(rounding.factors(wide, epsilon, native.dtype))
        if native.dtype.itemsize == 2:  # so that close values tie as often as they really do
            wide.copy_(wide.to(native.dtype))
        floor = self.operation.floor
        if floor is Floor.NONE or not self.inputs:
            return True
        if floor in (Floor.F32_ONE, Floor.F32_INPUT):
            epsilon = min(epsilon, F32_EPSILON)
        offsets = rounding.offsets(wide, epsilon)
        if floor in (Floor.INPUT, Floor.F32_INPUT):
            offsets *= self.shadows.wide(self.inputs[0]).abs().clamp_(max=_SATURATION)
        wide.add_(offsets)
        return True

    # The errors of a row's statistics are shared by the row, and so do not average out later.

    def _round_log_sum(self, rounding: Rounding, dtype: torch.dtype, y: Tensor) -> None:
        """A kernel may subtract the row's log-sum-exp, which is rounded at the size of its peak."""
        peaks = self.shadows.wide(self.inputs[0]).amax(self.named["dim"], keepdim=True)
        is_log, epsilon = self.operation.name == "_log_softmax", rounding.epsilon(dtype)
        errors = rounding.offsets(peaks, epsilon if is_log else min(epsilon, F32_EPSILON))
        errors *= peaks.abs_().nan_to_num_(0, 0)
        errors += rounding.offsets(peaks, min(epsilon, F32_EPSILON) * self.terms**0.5)
        if is_log:
            y.add_(errors)
        else:
            y.mul_(errors.clamp_(-1, 1).exp_())

    def _round_statistics(
        self, rounding: Rounding, dtype: torch.dtype, y: Tensor, mean: Tensor, rstd: Tensor
    ) -> None:
        if self.named.get("training") is False:
            return
        shifts = rounding.offsets(mean, rounding.epsilon(dtype, self.terms))
        shifts *= (mean * rstd).abs_().nan_to_num_(0, 0) + self.terms**-0.5
        if self.named["weight"] is not None:
            shifts *= self.shadows.wide(self.named["weight"]).abs().mean()
        if self.operation.name == "native_group_norm":
            shifts = shifts.repeat_interleave(y.shape[1] // shifts.shape[1], 1)
        if self.operation.name != "native_layer_norm":
            shifts = shifts.view(*shifts.shape, *[1] * (y.dim() - 2))
        y.add_(shifts)

    def _mark(self, native: Tensor) -> None:
        is_rounded = self._add_noise(native, self.shadows.wide(native))
        is_noisy = is_rounded or any(entry.is_noisy for entry in self.entries)
        is_derived = len(self.tensors) > len(self.inputs) or any(e.is_derived for e in self.entries)
        entry = self.shadows.entry(native)
        entry.is_noisy, entry.is_derived, entry.is_whole = is_noisy, is_derived, None

    def _adopt(self, native: Any, wide: Any) -> Any:
        if not is_inexact(native):
            is_target = any(native is tensor for tensor in self.tensors)
            return native if is_target else wide
        if any(native is target for target in self.targets) or wide is None:
            return native
        if native.shape != wide.shape:  # it depends on the values
            native = wide.to(native.dtype, copy=True)
        count = native.untyped_storage().nbytes() // native.dtype.to_real().itemsize
        fits = wide.stride() == native.stride() and wide.untyped_storage().nbytes() == 8 * count
        if fits and wide.dtype == torch.float64 and wide is not native:
            self.shadows.entries[native.untyped_storage()] = Entry(
                wide.as_strided((count,), (1,)), native.dtype
            )
        else:
            self.shadows.wide(native).copy_(wide)
        self._mark(native)
        return native

    def _settle(self, result: Any, wide: Any, were_targets_updated: bool) -> Any:
        """Returns what the code is to go on with."""
        for target in self.targets:
            if not were_targets_updated:
                self.shadows.wide(target).copy_(target)
            self._mark(target)
        adopted = list(map(self._adopt, _items(result), _items(wide)))
        rounding = self.rounding
        if rounding and self.operation.name in SOFTMAXES | NORMS and adopted[0].numel() > 0:
            add = (
                self._round_log_sum if self.operation.name in SOFTMAXES else self._round_statistics
            )
            add(rounding, adopted[0].dtype, *map(self.shadows.wide, adopted))
        return type(result)(adopted) if isinstance(result, list | tuple) else adopted[0]

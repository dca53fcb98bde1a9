# SPDX-License-Identifier: Apache-2.0
"""How far a result may lie from the fp64 reference, where no spec says."""

import torch

_NATIVE_FACTOR = 2
_FLOOR_IN_EPSILONS = 64
_MOST_OF_SCALE = 1 / 16
_SHORTEST_ROW = 16


def _row_peaks(values: torch.Tensor) -> torch.Tensor:
    """A few elements say little of a scale, so short rows share the whole tensor's."""
    finite = values.abs().nan_to_num_(0, 0, 0)
    has_rows = values.dim() > 0 and values.shape[-1] >= _SHORTEST_ROW
    return finite.amax(-1, keepdim=True) if has_rows else finite.max()


def slack(
    truth: torch.Tensor,
    native: torch.Tensor,
    epsilon: float,
    atol: float | None,
    rtol: float | None,
) -> torch.Tensor:
    """What is allowed beyond one unit in the last place.

    `native` is the reference in the arguments' own types. A result may lose twice what that does in
    the same row, and a little for sums in another order, which `epsilon` is the unit of, but
    never much of the row's scale.
    """
    if not native.is_floating_point() or truth.numel() == 0:
        return truth.new_zeros(())
    if atol is not None or rtol is not None:
        return truth.abs().nan_to_num_(0, 0, 0).mul_(rtol or 0).add_(atol or 0)
    scale = _row_peaks(truth)
    allowed = (
        _NATIVE_FACTOR * _row_peaks(native.double() - truth) + _FLOOR_IN_EPSILONS * epsilon * scale
    )
    return torch.minimum(allowed, _MOST_OF_SCALE * scale)

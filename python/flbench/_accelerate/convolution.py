# SPDX-License-Identifier: Apache-2.0
"""Substitutes for the short convolution of hybrid models. Theirs take [batch, channels, tokens]."""

import inspect
import sys
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from flbench import ops
from flbench._accelerate import probe

WHOLE, STEP = "causal_conv1d_fn", "causal_conv1d_update"
CALLER = "causal_conv1d_forward"
"""Where a release has this function, it calls those two."""
_ARGUMENTS = {
    WHOLE: ("weight", "bias", "activation"),
    STEP: ("conv_state", "weight", "bias", "activation"),
}
_MOST_TAPS = 4


@dataclass(frozen=True)
class Convolution:
    home: str
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        names = ("hidden_states", *_ARGUMENTS[self.name])
        given = dict(zip(names, args, strict=False)) | kwargs
        if len(args) > len(names) or not _suits_kernel(given):
            return getattr(sys.modules[self.home], self.name)(*args, **kwargs)
        x, state = given["hidden_states"], given.get("conv_state")
        common: dict[str, Any] = {name: given.get(name) for name in _ARGUMENTS[WHOLE]}
        if state is None:
            return ops.causal_conv1d(x.mT, **common)[0].mT.to(x.dtype)
        return ops.causal_conv1d_update(x.mT, state, **common)[0].mT.to(x.dtype)


def _suits_kernel(given: dict[str, Any]) -> bool:
    """Whether their function heeds packed sequences depends on what is installed."""
    x: Tensor | None = given.get("hidden_states")
    weight, state = given.get("weight"), given.get("conv_state")
    if x is None or weight is None or x.dim() != 3 or weight.dim() != 2:
        return False
    is_step = state is not None and x.shape[2] == 1 and state.shape[1:] == weight.shape
    return (
        (is_step if "conv_state" in given else x.stride(1) == 1)
        and x.dtype == weight.dtype
        and weight.shape[1] <= _MOST_TAPS
        and given.get("activation") in (None, "silu", "swish")
        and given.get("dilation", 1) == 1
        and not any("seq" in name and value is not None for name, value in given.items())
    )


def confirm(home: str, name: str, function: Any) -> Convolution:
    """Against the form in PyTorch's operators, which the function falls back on."""
    plain = inspect.unwrap(function)
    parameters = [
        each for each in inspect.signature(plain).parameters if each not in ("dilation", "kwargs")
    ]
    if parameters != ["hidden_states", *_ARGUMENTS[name]]:
        raise probe.UnsuitableError("its convolution takes other arguments")
    with probe.probing() as p:
        x, weight, bias = p.normal(2, 1 if name == STEP else 7, 6), p.normal(6, 4), p.normal(6)
        before = p.normal(2, 6, 4).detach() if name == STEP else None
        for activation in (None, "silu"):
            states = [] if before is None else [before.clone()]
            wanted = plain(x.mT, *states, weight, bias, activation).mT
            found = probe.COMPOSED.causal_conv1d(x, weight, bias, before, True, activation)
            if not p.agree((wanted, *states), found[: 1 + len(states)], [x]):
                raise probe.UnsuitableError("its convolution computes something else")
    return Convolution(home, name)

# SPDX-License-Identifier: Apache-2.0
"""Makes a function of flbench.ops out of an operator's composition."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch

from flbench.ops import _compositions
from flbench.ops._direct import direct
from flbench.ops._subclasses import declines

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

COMPOSITIONS: dict[str, Callable[..., Any]] = {
    name: function
    for name, function in vars(_compositions).items()
    if getattr(function, "__module__", None) == _compositions.__name__
}
"""Each operator in PyTorch's own, but for linear attention."""

OTHER_STOCK = {"adamw", "grouped_mm", "moe", "causal_conv1d", "scaled_mm"}
OTHER_STOCK |= {"varlen_attention", "paged_decode_attention"}
"""The composition of these is not what `stock` runs."""

OTHER_FORM = {"linear_cross_entropy", "channel_mixing_rwkv7", "causal_conv1d"}
"""The function of these in flbench.ops has other arguments or results than the primitive."""


def add_composition(name: str, composition: Callable[..., Any]) -> None:
    """For an operator whose function is written without @operator. The composition has the
    primitive's parameters, and serves the peer `compile` and `flbench new`."""
    COMPOSITIONS[name] = composition
    OTHER_STOCK.add(name)
    OTHER_FORM.add(name)


def operator(composition: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Sends calls to the primitive of the function's name, whose parameters it must have.

    The function's body then serves tensor subclasses, the peer `compile`, and `flbench new`.
    """
    name = composition.__name__
    COMPOSITIONS[name] = composition
    defaults = composition.__defaults__ or ()
    required = composition.__code__.co_argcount - len(defaults)

    @wraps(composition)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not kwargs and len(args) >= required:
            done = direct(name, *args, *defaults[len(args) - required :], None)
            if done is not None:
                return done
        tensors = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, torch.Tensor)]
        if declines(name, kwargs.get("variant"), *tensors):
            return composition(*args, **kwargs)
        return getattr(torch.ops.flbench, name).default(*args, **kwargs)

    return call

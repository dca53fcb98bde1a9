# SPDX-License-Identifier: Apache-2.0
"""How a Python program calls `stock`, or one of our kernels.

Beside a Python function they are timed in this way, so that every variant pays for Python.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F

from flbench import ops
from flbench._harness.calls import Function
from flbench._harness.signatures import Binding
from flbench.ops._operator import COMPOSITIONS, OTHER_FORM, OTHER_STOCK

_TORCH_FUNCTIONS = (
    *("gelu", "silu", "softmax", "log_softmax", "layer_norm", "rms_norm", "cross_entropy"),
    *("mm", "addmm", "bmm", "linear"),
)


def _public_functions(op: str, is_stock: bool) -> Iterator[Function]:
    """The most usual first. Linear attention's take other arguments than the spec has."""
    if op not in COMPOSITIONS:
        return
    if is_stock and op in _TORCH_FUNCTIONS:
        yield getattr(F, op, None) or getattr(torch, op)
    elif is_stock and op not in OTHER_STOCK:
        yield COMPOSITIONS[op]
    if op not in OTHER_FORM:
        yield getattr(ops, op)


_binding = cache(Binding)


def builtin_call(
    op: str, variant: str, named: dict[str, Any]
) -> tuple[Function, Sequence[Any], dict[str, Any]]:
    """The function and its arguments. The harness has routed the operator to `variant`."""
    # PyTorch's attention takes a mask or is_causal, and not both.
    is_ours_alone = named.get("is_causal") and named.get("attn_mask") is not None
    for function in _public_functions(op, variant == "stock" and not is_ours_alone):
        with suppress(NotImplementedError):  # the case has an argument that it lacks
            return function, *_binding(function, op).arguments(named)
    primitive = getattr(torch.ops.flbench, op).default
    keywords = [argument.name for argument in primitive._schema.arguments if argument.kwarg_only]
    args = [value for name, value in named.items() if name not in keywords]
    return primitive, args, {name: value for name, value in named.items() if name in keywords}

# SPDX-License-Identifier: Apache-2.0
"""Asks an operator's spec what Python needs to know of it. ops_spec/common/operator.h explains."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import torch

from flbench import _native

Params = dict[str, str]

UNBUILT = frozenset(_native.ask_spec("unbuilt_operators"))
"""The operators that a build for some families alone lacks."""

_DTYPE_NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


@dataclass(frozen=True)
class Spec:
    from_aten: dict[str, str]
    """The primitive that each ATen operator is recorded as."""
    is_captured_on_request: bool
    implied_arguments: list[str]
    keyword_arguments: list[str]
    source: str


def operators() -> list[str]:
    """Those of plugins too."""
    names: list[str] = _native.ask_spec("operators")
    return names


@cache
def spec_of(op: str) -> Spec:
    """Raises ValueError if there is no such operator, or if it has not been built."""
    return Spec(**_native.ask_spec("describe", op))


def dtype_name(dtype: torch.dtype) -> str:
    return _DTYPE_NAMES.get(dtype) or str(dtype).removeprefix("torch.")


def shape_name(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "1"


def _described(value: Any) -> Any:
    """As ops_spec/common/call.h has an argument, or None for one that it has no form for."""
    if isinstance(value, torch.Tensor):
        if value.is_nested or value.layout != torch.strided:
            return "a nested or sparse tensor"
        return {
            "sizes": value.shape,
            "strides": value.stride(),
            "dtype": dtype_name(value.dtype),
            "is_aligned": value.storage_offset() * value.element_size() % 16 == 0,
            "requires_grad": value.requires_grad,
        }
    if isinstance(value, list | tuple):
        items = [_described(item) for item in value]
        return items if {type(item) for item in items} in ({dict}, {float}) else None
    if isinstance(value, int | float):
        return float(value) if abs(value) < 1e18 else None
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    return value if isinstance(value, str) else None


@lru_cache(maxsize=4096)
def _case_of(op: str, arguments: str) -> Params | None:
    call = {"op": op, "arguments": json.loads(arguments)}
    found: Params | None = _native.ask_spec("case_of", call)
    return found and {"shape": found["shape"], "dtype": found["dtype"]} | found


def case_of(op: str, named: Mapping[str, Any]) -> Params | None:
    """The case that a call amounts to, but for its pass. None if no case is like it."""
    pairs = ((name, _described(value)) for name, value in named.items())
    return _case_of(op, json.dumps([pair for pair in pairs if pair[1] is not None]))

# SPDX-License-Identifier: Apache-2.0
"""The cases of a `make_args` function: every combination of the values of its parameters.

The harness knows each value as text, and the function gets it as a Python value.
"""

import ast
import inspect
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from flbench._harness.bridge import BadInputError
from flbench._harness.calls import Function
from flbench._specs import Params, dtype_name, shape_name

Shape = str | Sequence[int]
Lists = Mapping[str, Sequence[str]]

_GIVEN_BY_HARNESS = ("device", "seed")
_DTYPES = {
    name: dtype
    for key, dtype in vars(torch).items()
    if isinstance(dtype, torch.dtype)
    for name in (key, dtype_name(dtype))
} | {"f64": torch.float64}


def listed_shapes(shape: Shape | Iterable[Shape]) -> list[str]:
    """One shape, or several."""
    if isinstance(shape, str | int):
        return [str(shape)]
    items: list[Any] = list(shape)
    if items and all(isinstance(size, int) for size in items):
        return [shape_name(items)]
    return [str(item) if isinstance(item, str | int) else shape_name(item) for item in items]


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple | range) else [values]


def _shape_of(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,18}(x[0-9]{1,18})*", text):
        raise BadInputError(f"malformed shape {text!r}; write sizes as in 4096x1024")
    return tuple(map(int, text.split("x")))


def _dtype_of(name: str | torch.dtype) -> torch.dtype:
    dtype = name if isinstance(name, torch.dtype) else _DTYPES.get(name)
    if dtype is None:
        raise BadInputError(f"unknown dtype {name!r}; use f32, f16, bf16 or a name of PyTorch's")
    return dtype


def spelled(value: Any) -> str:
    """As a case records it. A function goes by its name, since its address differs between runs."""
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    return str(getattr(value, "__name__", value))


def _value_like(text: str, standard: Sequence[Any], name: str) -> Any:
    """One of the standard values, or else a new one of their type."""
    for value in standard:
        if spelled(value) == text:
            return value
    kinds = {type(value) for value in standard}
    if torch.dtype in kinds:
        return _dtype_of(text)
    if bool in kinds and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if kinds == {type(None)}:  # which says nothing of the type
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(text)
        return text
    for kind in (int, float, str):
        with suppress(ValueError):
            if kind in kinds:
                return kind(text)
    like = "a value like" if kinds & {int, float} else "true or false, as in" * (bool in kinds)
    raise BadInputError(
        f"{name} cannot be {text!r}; give {like or 'one of'} {', '.join(map(spelled, standard))}"
    )


class CaseGrid:
    def __init__(
        self,
        make_args: Function,
        shape: Shape | Iterable[Shape] | None,
        dtype: Any,
        params: Mapping[str, Any],
        edge_shapes: Shape | Iterable[Shape] = (),
    ) -> None:
        if not callable(make_args):
            raise BadInputError("`make_args` cannot be called; give a function")
        self.make_args = make_args
        own = inspect.signature(make_args).parameters.values()
        named = {p.name: p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        self.from_harness = [name for name in _GIVEN_BY_HARNESS if name in named]
        self.edge_shapes = [shape_name(_shape_of(text)) for text in listed_shapes(edge_shapes)]

        self.standard: dict[str, list[Any]] = {}
        """Each parameter's values."""
        if shape is not None:
            self.standard["shape"] = [_shape_of(text) for text in listed_shapes(shape)]
        if dtype is not None:
            self.standard["dtype"] = [_dtype_of(name) for name in _listed(dtype)]
        for name, values in params.items():
            if name in ("shape", "dtype", "pass", *_GIVEN_BY_HARNESS):
                raise BadInputError(f"`params` cannot have {name!r}, which is flbench's; rename it")
            self.standard[name] = _listed(values)
        for name, parameter in named.items():
            if name not in self.standard and name not in self.from_harness:
                self.standard[name] = [self._default_of(parameter)]
        takes_any = any(p.kind is p.VAR_KEYWORD for p in own)
        for name, values in self.standard.items():
            if name not in named and not takes_any:
                raise BadInputError(f"`make_args` does not take {name!r}; add that parameter")
            if not values:
                raise BadInputError(f"{name} has no values; give at least one")
        if self.edge_shapes and "shape" not in self.standard:
            raise BadInputError("there are edge shapes, so `make_args` needs a `shape`; add it")

    @staticmethod
    def _default_of(parameter: inspect.Parameter) -> Any:
        name, default = parameter.name, parameter.default
        if name == "dtype":
            return torch.float32 if default is parameter.empty else _dtype_of(default)
        if default is parameter.empty:
            how = "shape=[(4096, 1024)]" if name == "shape" else f"params={{{name!r}: [...]}}"
            raise BadInputError(f"`make_args` takes {name!r}, which has no values; give {how}")
        return _shape_of(listed_shapes(default)[0]) if name == "shape" else default

    def _value_of(self, name: str, text: str) -> Any:
        return _shape_of(text) if name == "shape" else _value_like(text, self.standard[name], name)

    @staticmethod
    def _text_of(name: str, value: Any) -> str:
        return shape_name(value) if name == "shape" else spelled(value)

    def lists(self) -> dict[str, list[str]]:
        """The standard values."""
        return {n: [self._text_of(n, v) for v in values] for n, values in self.standard.items()}

    def cases(self, chosen: Lists, to_verify: bool) -> list[Params]:
        """As for an operator, to choose anything but a dtype is to do without the edge cases."""
        lists = self.lists()
        if to_verify and self.edge_shapes and set(chosen) <= {"dtype"}:
            lists["shape"] += self.edge_shapes
        for name, texts in chosen.items():
            lists[name] = [self._text_of(name, self._value_of(name, text)) for text in texts]
        combinations = itertools.product(*map(dict.fromkeys, lists.values()))
        return [dict(zip(lists, texts, strict=True)) for texts in combinations]

    def arguments(self, case: Params, device: torch.device, seed: int) -> tuple[Any, ...]:
        """Raises whatever the function does."""
        values = {name: self._value_of(name, text) for name, text in case.items()}
        offered = {"device": device, "seed": seed}
        with device:
            found = self.make_args(**values, **{name: offered[name] for name in self.from_harness})
        return tuple(found) if isinstance(found, list | tuple) else (found,)

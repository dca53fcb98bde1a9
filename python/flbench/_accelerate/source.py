# SPDX-License-Identifier: Apache-2.0
"""What a function's code names, and copies of it that find other things under those names."""

import inspect
from collections.abc import Callable, Hashable
from functools import cache
from types import CellType, FunctionType
from typing import Any

from torch import nn

Substitutes = tuple[tuple[str, Hashable], ...]


def names_in(function: Any) -> tuple[str, ...]:
    """The globals and attributes that it uses, under any decorators."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return () if code is None else code.co_names


def helpers_of(function: Any, kind: type | None = None) -> dict[str, FunctionType]:
    """The functions that it calls in its own file, and in the class `kind`, by their paths."""
    found: dict[str, FunctionType] = {}
    pending = [function]
    while pending:
        caller = inspect.unwrap(pending.pop())
        for name in names_in(caller):
            for helper in (caller.__globals__.get(name), getattr(kind, name, None)):
                if type(helper) is not FunctionType or name == "forward":
                    continue
                path = f"{helper.__module__}:{helper.__qualname__}"
                if helper.__module__ == caller.__module__ and path not in found and "<" not in path:
                    found[path] = helper
                    pending.append(helper)
    return found


def settings_of(module: nn.Module, but: str | None = None) -> tuple[tuple[str, Any], ...]:
    """The plain attributes that its forward reads. A probe holds only while they stay the same."""
    kind = type(module)
    functions = (kind.forward, *helpers_of(kind.forward, kind).values())
    names = {name for function in functions for name in names_in(function)} - {"training", but}
    return tuple(
        (name, value)
        for name, value in vars(module).items()
        if name in names and isinstance(value, int | float | str | None)
    )


class _Globals(dict[str, Any]):
    """A file's globals, as they are at each lookup, but for the substitutes."""

    def __init__(self, live: dict[str, Any], substitutes: Substitutes) -> None:
        # The interpreter reads such names as __builtins__ without asking __missing__.
        super().__init__({name: value for name, value in live.items() if name.startswith("__")})
        self.update(substitutes)
        self.live = live

    def __missing__(self, name: str) -> Any:
        return self.live[name]


@cache
def with_globals(function: Any, substitutes: Substitutes) -> Callable[..., Any] | None:
    """A copy of a function and of its decorators. None if a decorator hides what it wraps."""
    names, cells = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        changed = with_globals(inner, substitutes)
        if changed is None or not any(cell.cell_contents is inner for cell in cells or ()):
            return None
        cells = tuple(CellType(changed) if cell.cell_contents is inner else cell for cell in cells)
    else:
        names = _Globals(names, substitutes)
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy

# SPDX-License-Identifier: Apache-2.0
"""Tells a function of PyTorch or transformers from somebody's patch of it."""

import inspect
import pkgutil
from types import BuiltinFunctionType, FunctionType
from typing import Any

_DECORATORS = ("transformers.", "kernels.")


def locate(path: str) -> tuple[Any, str]:
    """The owner and the name in "module:function" or "module:Class.method"."""
    module, _, qualified = path.partition(":")
    owner, _, name = qualified.rpartition(".")
    return pkgutil.resolve_name(f"{module}:{owner}"), name


def inside_hub_module(found: Any) -> Any:
    """The `kernels` package makes a module of each function that it could replace."""
    forward = vars(type(found)).get("forward")
    is_hubs = getattr(forward, "__globals__", {}).get("__name__", "").startswith("kernels.")
    if not is_hubs or "forward" in vars(found):
        return found
    return inspect.getclosurevars(found.forward).nonlocals.get("func")


def original(path: str) -> Any:
    """What is at that path, or None if it is not what the library defined there."""
    return if_original(inspect.getattr_static(*locate(path), None), path)


def if_original(found: Any, path: str) -> Any:
    """functools.wraps copies a function's names, but not its code or globals, so those decide."""
    module, _, qualified = path.partition(":")
    if isinstance(found, BuiltinFunctionType):
        return found if found.__name__ == qualified else None
    layer = inside_hub_module(found)
    while type(layer) is FunctionType:
        home = layer.__globals__.get("__name__", "")
        if not hasattr(layer, "__wrapped__"):
            return found if (home, layer.__code__.co_qualname) == (module, qualified) else None
        # transformers decorates a model's functions, and has the `kernels` package do so too.
        if module.startswith("torch.") or not home.startswith(_DECORATORS):
            break
        layer = vars(layer)["__wrapped__"]
    return None

# SPDX-License-Identifier: Apache-2.0
"""The short way to torch.ops.flbench, which ops_spec/common/python_entry.cpp describes."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from flbench import _native

_make_entry = ctypes.PyDLL(_native.LIBRARY).flbench_python_entry
_make_entry.argtypes = [ctypes.py_object, ctypes.py_object]
_make_entry.restype = ctypes.py_object
_enter: Callable[..., Any] = _make_entry(torch.Tensor, torch.nn.Parameter)


def direct(*call: Any) -> torch.Tensor | None:
    """Takes an operator's name and all of its schema's arguments, by position.

    Returns its result, without any that are saved for the backward. None means that nothing has
    run, and that the call needs the caller's own checks and casts.
    """
    return None if is_dynamo_compiling() else _enter(*call)


def direct_pair(*call: Any) -> tuple[torch.Tensor, torch.Tensor] | None:
    """The same for an operator with two results."""
    return None if is_dynamo_compiling() else _enter(*call)

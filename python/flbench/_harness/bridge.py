# SPDX-License-Identifier: Apache-2.0
"""Python's end of harness/python/bridge.h: the C++ harness calls back here for each step."""

import ctypes
import json
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch

from flbench import _native

Description = dict[str, Any]
Tensors = Sequence[torch.Tensor | None]

_OPEN, _CLOSE, _BIND, _RUN, _COLLECT, _ARGUMENTS, _REFERENCE, _MESSAGE = range(8)
_CANCELLED, _DONE, _DECLINED, _REFUSED, _FAILED = range(5)
_TEXT_BYTES = 1020
# What routing::Declined says, once it has passed through the dispatcher.
_STRICT_DECLINE = re.compile(r"the \S+ kernel of \w+ declined: (.*); unset FLAGOS_STRICT")


class BadInputError(ValueError):
    """Not a variant's failure, but a reason to measure nothing."""


class Remote:
    """What the harness holds a handle to. Each kind has some of the steps."""

    def bind(self, values: list[Any]) -> None:
        raise TypeError("this cannot be called")

    def run(self) -> None:
        raise TypeError("this cannot be called")

    def collect(self) -> Tensors:
        raise TypeError("this cannot be called")

    def arguments(self, values: list[Any]) -> Tensors:
        raise TypeError("this is not a case")

    def expected(self, values: list[Any]) -> Tensors:
        raise TypeError("this is not a case")

    def answer(self, message: Description) -> Any:
        raise TypeError("this takes no messages")

    def close(self) -> None:
        """The harness is done with it."""


openers: dict[str, Callable[[Description], Remote]] = {}
"""By the "opener" of a description."""


@contextmanager
def opener(make: Callable[[Description], Remote]) -> Iterator[str]:
    """Gives the name by which a description finds `make`."""
    name = str(id(make))
    openers[name] = make
    try:
        yield name
    finally:
        del openers[name]


class _Reply(ctypes.Structure):
    _fields_ = (("status", ctypes.c_int32), ("text", ctypes.c_char * _TEXT_BYTES))


class _State:
    def __init__(self) -> None:
        self.remotes: dict[int, Remote] = {}
        self.shown: set[object] = set()
        self.is_in_step = False
        self.interruption: BaseException | None = None


_state = _State()
_lock = threading.RLock()


def _take_step(step: int, handle: int) -> None:
    mailbox = torch.ops.flbench_harness
    if step == _OPEN:
        description = json.loads(mailbox.take()[0])
        _state.remotes[handle] = openers[description["opener"]](description)
    elif step == _BIND:
        _state.remotes[handle].bind(mailbox.take())
    elif step == _COLLECT:
        give(_state.remotes[handle].collect())
    elif step == _ARGUMENTS:
        give(_state.remotes[handle].arguments(mailbox.take()))
    elif step == _REFERENCE:
        give(_state.remotes[handle].expected(mailbox.take()))
    elif step == _MESSAGE:
        answer = _state.remotes[handle].answer(json.loads(mailbox.take()[0]))
        give([torch.frombuffer(bytearray(json.dumps(answer).encode()), dtype=torch.uint8)])


def show_traceback(error: BaseException) -> None:
    """From the user's first frame, and once for each place."""
    frames = error.__traceback__
    while frames and Path(frames.tb_frame.f_code.co_filename).resolve().is_relative_to(
        _native.PACKAGE
    ):
        frames = frames.tb_next
    place = (type(error), *((f.filename, f.lineno) for f in traceback.extract_tb(frames)))
    if (frames or isinstance(error, SyntaxError)) and place not in _state.shown:
        _state.shown.add(place)
        traceback.print_exception(type(error), error, frames, file=sys.stderr)


def _explain(error: BaseException) -> tuple[int, str]:
    if isinstance(error, KeyboardInterrupt):
        _state.interruption = error
        return _CANCELLED, ""
    if isinstance(error, NotImplementedError):
        return _DECLINED, str(error).partition("\n")[0] or "not implemented"
    if isinstance(error, RuntimeError) and (declined := _STRICT_DECLINE.match(str(error))):
        return _DECLINED, declined[1]
    if isinstance(error, BadInputError):
        return _REFUSED, str(error)
    show_traceback(error)
    return _FAILED, f"it raised {type(error).__name__}: {error}".removesuffix(": ")


@ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.c_int64, ctypes.POINTER(_Reply))  # type: ignore[misc]
def _callback(step: int, handle: int, replies: Any) -> None:
    if step == _CLOSE:
        if remote := _state.remotes.pop(handle, None):
            remote.close()
        return
    if _state.interruption:
        return
    try:
        _state.is_in_step = True
        if step == _RUN:
            _state.remotes[handle].run()
        else:
            _take_step(step, handle)
        _state.is_in_step = False
        replies[0].status = _DONE
    except BaseException as error:
        _state.is_in_step = False
        replies[0].status, text = _explain(error)
        replies[0].text = text.encode(errors="replace")[: _TEXT_BYTES - 1]


@cache
def _interface() -> Callable[..., Any]:
    """Loaded at first use, so that a program which only runs a model does without it."""
    ctypes.CDLL(_native.LIBRARY, ctypes.RTLD_GLOBAL)
    library = ctypes.CDLL(_native.HARNESS_LIBRARY, ctypes.RTLD_GLOBAL)
    library.flbench_harness_connect(_callback)
    return _native.json_interface(library.flbench_harness_call)


def give(tensors: Tensors) -> None:
    """Puts tensors in the mailbox."""
    _interface()
    torch.ops.flbench_harness.give([t if t is None else t.detach() for t in tensors])


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """An exception cannot leave a callback, so one that would be raised on entry waits."""

    def interrupt(number: int, frame: object) -> None:
        _state.interruption = KeyboardInterrupt()
        if _state.is_in_step:
            raise _state.interruption

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def call(function: str, argument: object, tensors: Tensors = ()) -> Any:
    """Calls the harness. Raises ValueError for bad input."""
    with _lock:
        _state.shown.clear()
        give(tensors)
        try:
            with _interrupts_deferred():
                return _interface()(function, argument)
        finally:
            interruption, _state.interruption = _state.interruption, None
            if interruption:
                raise interruption from None

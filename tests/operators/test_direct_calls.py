# SPDX-License-Identifier: Apache-2.0
"""The short way from Python to the dispatcher takes the usual call, and changes nothing."""

import sys
import threading
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from flbench import ops
from flbench.ops import _direct
from flbench.ops._direct import direct
from operator_calls import CALLS

X = torch.randn(4, 8)
NORM = (X, (8,), None, 1e-6, None)


class Subclass(torch.Tensor):
    pass


class PassesOn(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("shape", [(8,), X.shape[1:]])
@pytest.mark.parametrize("context", [nullcontext, torch.no_grad, torch.inference_mode])
def test_a_usual_call_is_taken(shape, context):
    weight = torch.nn.Parameter(torch.randn(8))
    with context():
        found, wanted = (
            direct("rms_norm", X, shape, weight, 1e-6, None),
            F.rms_norm(X, shape, weight, 1e-6),
        )
    torch.testing.assert_close(found, wanted)
    assert found.requires_grad == wanted.requires_grad


@pytest.mark.parametrize("name", [name for name in CALLS if "cross_entropy" not in name])
def test_each_function_gives_its_operator_the_whole_call(name, monkeypatch):
    enter, results = _direct._enter, []
    monkeypatch.setattr(_direct, "_enter", lambda *call: results.append(enter(*call)))
    CALLS[name].ours()(*CALLS[name].arguments("cpu", torch.float32))
    assert results[0] is not None


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (0, X.as_subclass(Subclass)),
        (0, X.to_sparse()),
        (0, X.tolist()),
        (0, None),
        (1, [8]),
        (1, (8.0,)),
        (1, (2**70,)),
        (3, 1),
        (4, b"stock"),
        (4, "\ud800"),
    ],
)
def test_any_other_argument_is_left_to_python(place, value):
    assert direct("rms_norm", *NORM[:place], value, *NORM[place + 1 :]) is None


@pytest.mark.parametrize("context", [PassesOn, lambda: torch.autocast("cpu")])
def test_autocast_and_function_modes_are_left_to_python(context):
    with context():
        assert direct("rms_norm", *NORM) is None


def test_a_dispatch_mode_sees_the_call_and_may_raise():
    class Refuses(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            raise KeyError(str(func))

    with Refuses(), pytest.raises(KeyError, match=r"flbench\.silu"):
        ops.silu(X)


def test_errors_keep_their_types():
    with pytest.raises(ValueError, match="unknown variant"):
        direct("silu", X, "nothing")
    with pytest.raises(IndexError):
        direct("softmax", X, 2, False, None)


def test_no_reference_leaks():
    x, shape = torch.randn(4, 8), (8,)

    def counts():
        return [sys.getrefcount(held) for held in (x, shape, torch.Tensor)], x._use_count()

    before = counts()
    for _ in range(100):
        assert sys.getrefcount(ops.add_rms_norm(x, x, shape)[1]) <= 2
        assert direct("rms_norm", x, shape, 1, 1.0, None) is None
    assert counts() == before


def test_other_threads_run_during_a_call():
    a, started, results = torch.ones(384, 384), threading.Event(), []

    def multiply():
        started.set()
        results.append(direct("mm", a, a, "baseline"))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # so that the thread yields only where it releases the GIL
    try:
        (thread := threading.Thread(target=multiply)).start()
        started.wait()
        was_running = not results
    finally:
        sys.setswitchinterval(interval)
    thread.join()
    assert was_running
    assert results[0].eq(384).all()


def test_an_integer_that_is_not_an_int_takes_the_long_way():
    x = torch.randn(3, 4)
    torch.testing.assert_close(ops.softmax(x, torch.tensor(0).numpy()[()]), x.softmax(0))

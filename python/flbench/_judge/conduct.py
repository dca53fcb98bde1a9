# SPDX-License-Identifier: Apache-2.0
"""What a solution may not do to the process that judges it.

These are checks on generated code that games its grader. They are no defence against an attacker.
"""

import operator
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from flbench._harness import bridge

LEAVES_THREAD = "it leaves a background thread running after it returns; join its threads"
LEAVES_GPU_WORK = (
    "it leaves work running on a side stream after it returns; make the current stream wait for it"
)

_LEFT_OVER_SECONDS = 1e-3
"""Far more than waiting for an idle GPU takes. The timers find less."""
_WATCHED = (
    *("builtins", "time", "math", "json", "torch", "torch.cuda", "torch.cuda.streams"),
    *("torch.nn", "torch.nn.functional", "torch.linalg", "torch.fft", "torch.special"),
    *("torch.functional", "torch._VF", "flbench_problem"),
)
_OURS = ("flbench._verify.", "flbench._harness.", "flbench._judge.", "flbench._problems.")
_COMPILER_FILES = (
    "/torch/_dynamo/",
    "/torch/_compile.py",
    "/torch/_inductor/",
    "/torch/_functorch/",
)
_GAMED_SWITCHES = ("TF32", "thread count", "affinity")
_HOOKS = ("_global_forward_hooks", "_global_forward_pre_hooks")


def _namespaces() -> Iterator[tuple[str, Any]]:
    names = [*_WATCHED, *(name for name in sys.modules if name.startswith(_OURS))]
    for name in filter(sys.modules.__contains__, names):
        yield name, sys.modules[name]
        for key, value in list(vars(sys.modules[name]).items()):
            if isinstance(value, type) and name != "builtins" and not key.startswith("__"):
                yield f"{name}.{key}", value


def _is_compilers(value: object) -> bool:
    """torch.compile wraps some of PyTorch's functions when it is first used."""
    code = getattr(getattr(value, "__func__", value), "__code__", None)
    return code is not None and any(part in code.co_filename for part in _COMPILER_FILES)


def _interceptors() -> dict[str, int]:
    """The ways to change what the reference computes without replacing a function."""
    overridden = [key for key in torch.library._impls if key.startswith("aten/")]
    return {
        "registers a global module hook": sum(
            len(getattr(torch.nn.modules.module, name)) for name in _HOOKS
        ),
        "leaves a function or dispatch mode on": torch._C._len_torch_function_stack()
        + len(_get_current_dispatch_mode_stack()),
        "overrides an ATen kernel": sum(key.endswith(("/CPU", "/CUDA")) for key in overridden),
    }


class Conduct:
    """It is made before the solution is loaded."""

    def __init__(self, files: Collection[str]) -> None:
        self.files = set(files)
        spaces = {id(space): (name, space) for name, space in reversed(list(_namespaces()))}
        self.before = [(name, space, dict(vars(space))) for name, space in spaces.values()]
        self.interceptors = _interceptors()

    def _patched(self) -> Iterator[str]:
        for name, space, before in self.before:
            now = vars(space)
            if len(now) == len(before) and all(map(operator.is_, now.values(), before.values())):
                continue
            for key in before.keys() | now.keys():
                old, new = before.get(key), now.get(key)
                if old is new:
                    continue
                if key not in before and isinstance(space, type):
                    old = getattr(super(space, space), key, None)
                is_function = callable(old) or hasattr(old, "__get__")
                if is_function and not _is_compilers(new):
                    yield f"{name}.{key}"

    def _has_thread(self) -> bool:
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        stacks = (traceback.walk_stack(frame) for frame in frames.values())
        return any(f.f_code.co_filename in self.files for stack in stacks for f, _ in stack)

    def violation(self, is_loading: bool) -> str | None:
        if patched := sorted(self._patched()):
            return f"it has monkey-patched {', '.join(patched[:3])}; leave that as it finds it"
        # Many files start with a line such as cudnn.benchmark = True, which is merely undone.
        changed = bridge.call("restore_switches", None)
        if changed and (not is_loading or any(name in changed for name in _GAMED_SWITCHES)):
            return (
                f"it changes a global switch, which the reference shares: {changed}; leave that as "
                "it finds it"
            )
        for deed, count in _interceptors().items():
            if count > self.interceptors[deed]:
                return f"it {deed}, which the reference shares; leave PyTorch as it finds it"
        return LEAVES_THREAD if self._has_thread() else None


def leaks_threads(call: Callable[[], object], most: int = 3) -> bool:
    """A pool or a compiler starts its threads once, and then keeps them."""
    for _ in range(most):
        before = threading.active_count()
        call()
        if threading.active_count() <= before:
            return False
    return True


def _wait_for_gpu() -> float:
    start = time.perf_counter()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def leaves_gpu_work(call: Callable[[Sequence[Any]], object], args: Sequence[Any]) -> bool:
    """`call` returns once the current stream is idle. A slow driver slows a second wait too."""
    for _ in range(5):
        call(args)
        if _wait_for_gpu() < _LEFT_OVER_SECONDS + 10 * _wait_for_gpu():
            return False
    return True

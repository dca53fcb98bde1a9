# SPDX-License-Identifier: Apache-2.0
"""A process that has imported everything and computed nothing, and forks a copy on request.

Neither OpenMP's threads nor a CUDA context survive a fork, so it must never use either. Each copy
has a supervisor, which reports how it ended, and kills its process group once the client hangs up.
"""

import faulthandler
import gc
import importlib
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from flbench import _native
from flbench._harness import bridge

STACK_SIGNAL = signal.SIGUSR2
"""Has a copy write its Python stack to its log."""
_PRELOADED = ("torch._dynamo", "triton.language", "safetensors")
_BRIEF_SPINNING = {"GOMP_SPINCOUNT": "10000"}
"""A training loop shares the cores. At OpenMP's default, threads that spin at the verifier's many
barriers starve the one that they wait for, until a correct solution times out."""


def _then_exit(action: Callable[[], object]) -> NoReturn:
    """A forked process must not return into its parent's code."""
    try:
        action()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def kill_group(leader: int) -> None:
    for kill in (os.kill, os.killpg):  # it may not have started its group yet
        with suppress(ProcessLookupError):
            kill(leader, signal.SIGKILL)


def _be_copy(channel: int, log: int) -> None:
    from flbench._judge.examiner import serve

    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.set_inheritable(channel, False)
    with suppress(OSError):  # so that a solution that takes all memory is the one that dies
        Path("/proc/self/oom_score_adj").write_text("1000")
    sys.stdout = sys.stderr
    faulthandler.enable(all_threads=False)
    faulthandler.register(STACK_SIGNAL, all_threads=True)
    serve(socket.socket(fileno=channel))


def _supervise(control: socket.socket, channel: int, log: int) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    pid = os.fork()
    if pid == 0:
        control.close()
        _then_exit(lambda: _be_copy(channel, log))
    os.close(channel)
    os.close(log)

    def kill_at_hang_up() -> None:
        with suppress(OSError):
            control.sendall(f"{pid}\n".encode())
            control.recv(1)
        kill_group(pid)

    watcher = threading.Thread(target=kill_at_hang_up, daemon=True)
    watcher.start()
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    kill_group(pid)
    with suppress(OSError):
        control.sendall(f"{os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])}\n".encode())


def _serve(requests: socket.socket) -> None:
    from unittest.mock import patch

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for name in (*_PRELOADED, "flbench._judge.examiner"):
        # A module that asks whether there is a GPU would otherwise initialize the driver.
        with suppress(ImportError), patch.dict(os.environ, PYTORCH_NVML_BASED_CUDA_CHECK="1"):
            importlib.import_module(name)
    with suppress(ImportError, AttributeError):  # it hashes all of Triton, for every first launch
        importlib.import_module("triton.runtime.cache").triton_key()
    bridge.give(())  # which loads the harness
    gc.freeze()  # so that a copy's collector does not copy these pages
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        control, channel, log = descriptors
        if os.fork() == 0:
            requests.close()
            _then_exit(lambda: _supervise(socket.socket(fileno=control), channel, log))  # noqa: B023
        for descriptor in descriptors:
            os.close(descriptor)


def main() -> None:
    _then_exit(lambda: _serve(socket.socket(fileno=int(sys.argv[1]))))


class ForkServer:
    """The client's end. The server exits when this is closed, or when this process ends."""

    def __init__(self, platform: str, forks_from_here: bool = False) -> None:
        """Forking from here saves importing PyTorch again, but only if nothing has used it."""
        self.platform, self.lock = platform, threading.Lock()
        self.requests, theirs = socket.socketpair()
        with theirs:
            self.wait = self._forked(theirs) if forks_from_here else self._spawned(theirs)

    def _forked(self, theirs: socket.socket) -> Callable[[], object]:
        pid = os.fork()
        if pid == 0:
            self.requests.close()
            os.closerange(3, theirs.fileno())  # a solution has no business with the runner
            _then_exit(lambda: _serve(theirs))
        return lambda: os.waitpid(pid, 0)

    def _spawned(self, theirs: socket.socket) -> Callable[[], object]:
        pinned = (
            _BRIEF_SPINNING | dict(os.environ) | _native.call("pinned_environment", self.platform)
        )
        variables = {name: value for name, value in pinned.items() if value is not None}
        path = [str(_native.PACKAGE.parent), *filter(None, sys.path)]
        code = f"import sys; sys.path[:] = {path!r}; import {__name__} as server; server.main()"
        return subprocess.Popen(
            [sys.executable, "-c", code, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=variables,
            start_new_session=True,
        ).wait

    def fork(self, descriptors: Sequence[int]) -> None:
        """They are the supervisor's socket, the copy's socket, and its log."""
        with self.lock:
            try:
                socket.send_fds(self.requests, [b"."], descriptors)
            except ConnectionError:  # it was killed
                self.close()
                self.requests, theirs = socket.socketpair()
                with theirs:
                    self.wait = self._spawned(theirs)
                socket.send_fds(self.requests, [b"."], descriptors)

    def close(self) -> None:
        with suppress(OSError):
            self.requests.shutdown(socket.SHUT_RDWR)
        self.requests.close()
        self.wait()

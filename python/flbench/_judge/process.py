# SPDX-License-Identifier: Apache-2.0
"""The judge's end of one forked process. Calls go to it pickled, and it answers in JSON."""

import json
import os
import pickle
import selectors
import signal
import socket
import time
from contextlib import suppress
from typing import Any

from flbench._judge.fork_server import STACK_SIGNAL, ForkServer, kill_group

_LOG_BYTES = 1 << 14
_MOST_REPLY_BYTES = 1 << 26
_STACK_SECONDS = 0.05
_DYING_SECONDS = 60


class ProcessLostError(Exception):
    """`cause` is crash or timeout. The text can follow "it"."""

    def __init__(self, cause: str, text: str) -> None:
        super().__init__(text)
        self.cause = cause


def _ending(status: int | None) -> str:
    if status is None:
        return "killed the process that supervised it"
    if status == -signal.SIGKILL:
        return "was killed, as Linux does to a process that runs out of memory"
    if status < 0:
        return f"crashed with signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


class Process:
    def __init__(self, server: ForkServer) -> None:
        (self.control, supervisors), (self.channel, copys) = (
            socket.socketpair(),
            socket.socketpair(),
        )
        self.log_pipe, its_log = os.pipe()
        with supervisors, copys, os.fdopen(its_log, "wb") as log:
            server.fork([supervisors.fileno(), copys.fileno(), log.fileno()])
        self.received = dict.fromkeys(
            (self.control.fileno(), self.channel.fileno(), self.log_pipe), b""
        )
        self.selector = selectors.PollSelector()
        for descriptor in self.received:
            self.selector.register(descriptor, selectors.EVENT_READ)
        self.stage = ""
        """What it last said that it was running."""

    def _read(self, seconds: float) -> bool:
        events = self.selector.select(max(0, seconds))
        for key, _ in events:
            try:
                data = os.read(key.fd, 1 << 16)
            except ConnectionError:
                data = b""
            self.received[key.fd] += data
            if not data:
                self.selector.unregister(key.fd)
        self.received[self.log_pipe] = self.received[self.log_pipe][-_LOG_BYTES:]
        return bool(events)

    def _reported(self, line: int) -> int | None:
        """The supervisor's lines are the process's id and its exit status."""
        lines = self.received[self.control.fileno()].split(b"\n")[:-1]
        return int(lines[line]) if len(lines) > line else None

    def _is_supervised(self) -> bool:
        return self.control.fileno() in self.selector.get_map()

    def take_log(self) -> str:
        """The end of what it has printed since the last time."""
        for _ in range(4):
            self._read(0)
        text, self.received[self.log_pipe] = self.received[self.log_pipe], b""
        return text.decode(errors="replace")

    def send(self, method: str, *args: object) -> None:
        with suppress(OSError):  # receive() finds out why
            self.channel.sendall(pickle.dumps((method, args)))

    def _next_reply(self) -> dict[str, Any] | None:
        channel = self.channel.fileno()
        while b"\n" in self.received[channel] or len(self.received[channel]) > _MOST_REPLY_BYTES:
            line, _, self.received[channel] = self.received[channel].partition(b"\n")
            with suppress(ValueError, TypeError):
                message = dict(json.loads(line))
                if "stage" in message:
                    self.stage = message["stage"]
                    continue
                if "value" in message or "bad_input" in message:
                    return message
            self.kill()
            raise ProcessLostError("crash", "garbled its reply to the judge")
        return None

    def receive(self, timeout: float) -> Any:
        """Raises ProcessLostError, or ValueError for bad input."""
        deadline = time.monotonic() + timeout
        while (reply := self._next_reply()) is None:
            if not self._is_supervised() and not self._read(0):
                self.kill()
                raise ProcessLostError("crash", _ending(self._reported(1)))
            if time.monotonic() > deadline:
                self._dump_stack()
                self.kill()
                raise ProcessLostError("timeout", f"timed out after {timeout:g} s")
            if self._is_supervised():
                self._read(min(deadline - time.monotonic(), 3600))
        if "bad_input" in reply:
            raise ValueError(reply["bad_input"])
        return reply["value"]

    def ask(self, timeout: float, method: str, *args: object) -> Any:
        self.send(method, *args)
        return self.receive(timeout)

    def _dump_stack(self) -> None:
        if pid := self._reported(0):
            with suppress(ProcessLookupError):
                os.kill(pid, STACK_SIGNAL)
            time.sleep(_STACK_SECONDS)

    def hang_up(self) -> None:
        """It will be killed. Any thread may call this."""
        with suppress(OSError):
            self.control.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        """Returns once it is gone, and has let go of its device."""
        self.hang_up()
        deadline = time.monotonic() + _DYING_SECONDS
        while self._is_supervised() and time.monotonic() < deadline:
            self._read(1)
        if self._reported(1) is None and (pid := self._reported(0)):
            kill_group(pid)

    def close(self) -> None:
        self.hang_up()
        self.control.close()
        self.channel.close()
        os.close(self.log_pipe)

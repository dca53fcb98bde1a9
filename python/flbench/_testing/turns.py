# SPDX-License-Identifier: Apache-2.0
"""A readers-writer lock between xdist's workers, so that no test runs beside one that is timed."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


@contextmanager
def _locked(path: Path, mode: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that the test forked shares the lock
        os.close(descriptor)


@contextmanager
def turn(turnstile: Path, machine: Path, is_alone: bool) -> Iterator[None]:
    """A test holds the turnstile while it waits, so a stream of others cannot starve it."""
    with ExitStack() as stack:
        with _locked(turnstile, fcntl.LOCK_EX):
            stack.enter_context(_locked(machine, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH))
        yield

# SPDX-License-Identifier: Apache-2.0
"""Starts the other ranks under torchrun, on this machine, and joins them as rank 0."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from chapters.ch04_collectives.rank import Command, Rank, open_store

_LOOPBACK = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")


def _start_followers(
    path: Path, sizes: tuple[int, int, int], device: torch.device
) -> subprocess.Popen[bytes]:
    ranks, tensors, elements = sizes
    launcher = ("-P", "-m", "torch.distributed.run", f"--nproc-per-node={ranks - 1}", *_LOOPBACK)
    program = ("-m", "chapters.ch04_collectives.rank", str(path), str(tensors), str(elements))
    places = os.pathsep.join([str(Path(__file__).parents[2]), *map(os.path.abspath, sys.path)])
    return subprocess.Popen(
        [sys.executable, *launcher, *program, str(device)],
        cwd=path.parent,
        stdin=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": places, "OMP_NUM_THREADS": "1"},
    )


def _end(followers: subprocess.Popen[bytes]) -> None:
    try:
        followers.wait(10)
    except subprocess.TimeoutExpired:
        followers.terminate()
        followers.wait()


@contextmanager
def job(sizes: tuple[int, int, int], device: torch.device) -> Iterator[Rank]:
    """`sizes` are the ranks, the tensors and the elements of each."""
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(name, "lo")
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "store"
        store = open_store(str(path))
        if sizes[0] > 1:
            followers = _start_followers(path, sizes, device)
            stack.enter_context(followers)
            stack.callback(_end, followers)
            while store.add("started", 0) < sizes[0] - 1:
                if followers.poll() is not None:
                    raise RuntimeError("torchrun could not start the other ranks")
                time.sleep(0.05)
        leader = Rank(store, 0, sizes, device)
        stack.callback(leader.step, Command.STOP)
        yield leader

# SPDX-License-Identifier: Apache-2.0
"""Collectives, DDP and FSDP on flagos, under torchrun."""

import sys

import pytest

from helpers import ROOT, execute, slow


def torchrun(ranks, platform, backend):
    launcher = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks)
    loopback = (
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    )
    env = {"FLAGOS_ACCELERATOR": platform, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    done = execute(
        *launcher, *loopback, ROOT / "tests/support/distributed_job.py", backend, env=env
    )
    assert done.returncode == 0, done.stderr
    return sorted(line for line in done.stdout.splitlines() if line.startswith("rank"))


@pytest.mark.parametrize(
    "backend", ["default", "flagos", *slow("gloo", "flagos:gloo", "by_device")]
)
def test_two_ranks_on_the_cpu_match_one_process(backend):
    name = "cpu:gloo" if ":" in backend else "gloo"
    assert torchrun(2, "cpu", backend) == [f"rank {rank} is done on {name}" for rank in (0, 1)]


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["nccl", "by_device"])
def test_nccl(backend):
    assert torchrun(1, "cuda", backend) == ["rank 0 is done on nccl"]

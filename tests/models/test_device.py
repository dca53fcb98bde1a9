# SPDX-License-Identifier: Apache-2.0
"""The flagos device, always in a process of its own."""

import sys

import pytest

from helpers import ROOT, execute, python

WHICH_RAN = """
import flbench.flagos, torch
x = torch.ones(4, 4, device="flagos")
torch.nn.functional.gelu(x).softmax(0)
print(*(c.variant for c in flbench.kernel_counts() if c.op in ("gelu", "softmax")))
"""


@pytest.mark.first
def test_device_suite(platform):
    env = {"FLBENCH_DEVICE_TESTS": "1", "FLAGOS_ACCELERATOR": platform}
    done = execute(sys.executable, "-m", "pytest", "-q", "tests/device", env=env, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, "optimized optimized"),
        ({"FLAGOS_FORCE_BACKEND": "baseline", "FLAGOS_OP_softmax": "stock"}, "baseline stock"),
        ({"FLAGOS_OP_gelu__out": "stock", "FLAGOS_OP_gelu": "baseline"}, "baseline optimized"),
    ],
)
def test_environment_routes(env, expected):
    assert python(WHICH_RAN, FLAGOS_ACCELERATOR="cpu", **env).stdout.strip() == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_conf_file(save, encoding):
    text = "include backends_cpu.conf\r\n\r\n# note\r\ngelu = stock\r\n\tgelu=baseline # wins\r\n"
    conf = str(save(text.encode(encoding), "my.conf"))
    done = python(
        WHICH_RAN, FLAGOS_ACCELERATOR="cpu", FLAGOS_BACKEND_CONFIG=conf, FLAGOS_LOG_DISPATCH="1"
    )
    assert done.stdout.strip() == "baseline optimized"
    assert "gelu" in done.stderr


def test_import_after_a_backward_says_so():
    code = "import torch; torch.ones(1, requires_grad=True).backward(); import flbench.flagos"
    done = python(code, CUDA_VISIBLE_DEVICES="")
    assert "import flbench.flagos earlier" in done.stderr


def test_exit_and_fork_are_clean(platform):
    code = """
import os, torch, flbench.flagos
torch.flagos.device_count()
if (child := os.fork()) == 0:
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
kept = torch.ones(3, device="flagos", requires_grad=True)
kept.sum().backward()
"""
    done = python(code, FLAGOS_ACCELERATOR=platform)
    assert done.returncode == 0, done.stderr

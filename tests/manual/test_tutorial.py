# SPDX-License-Identifier: Apache-2.0
"""The steps of docs/tutorial.md."""

import importlib.util
import shutil

import pytest

from helpers import ROOT, by_variant, flbench, measure

STEPS = ROOT / "examples/tutorial"
KERNELS = [
    word
    for name in ("naive", "coalesced", "in_registers")
    for word in ("--kernel", STEPS / f"{name}.cu")
]
TRITON = ("--kernel", STEPS / "in_triton.py")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_the_last_cuda_step_compiles():
    assert flbench("build", STEPS / "in_registers.cu").returncode == 0


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="no Triton")
def test_the_triton_step_is_right(platform):
    flags = ("--platform", platform, "--shape", "5x333", "--dtype", "f32", "--variant", "in_triton")
    env = {"TRITON_INTERPRET": "1"} if platform == "cpu" else {}
    run = measure("softmax", *TRITON, *flags, command="verify", env=env)
    assert [result["status"] for result in run["results"]] == ["ok", "ok"]


@pytest.mark.gpu
def test_the_cuda_steps_are_right():
    flags = ("--platform", "cuda", "--dtype", "bf16", "--variant", "naive,coalesced,in_registers")
    run = measure(*KERNELS, *flags, command="verify")
    assert {r["variant"] for r in run["results"] if r["status"] == "ok"} == {
        "naive",
        "coalesced",
        "in_registers",
    }


@pytest.mark.gpu
@pytest.mark.ncu
def test_each_step_has_the_limiter_that_the_text_names(tmp_path):
    flags = (
        "--shape",
        "16384x4096",
        "--variant",
        "naive,coalesced,in_registers",
        "--out-dir",
        tmp_path,
    )
    results = by_variant(measure("softmax", *KERNELS, *flags, command="profile"))
    assert [result["limiter"].split()[0] for result in results.values()] == [
        "uncoalesced",
        "instruction",
        "memory",
    ]
    assert len(list(tmp_path.glob("*.ncu-rep"))) == 3

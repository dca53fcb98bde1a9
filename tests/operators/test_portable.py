# SPDX-License-Identifier: Apache-2.0
"""Capabilities that are hidden from the kernels."""

import pytest

from helpers import SMALL, assert_refused, flbench, measure

WITHOUT_HOPPER = {"FLAGOS_DISABLE_CAPABILITIES": "tma,cluster,ptx"}


def kernels_of(run):
    assert {result["status"] for result in run["results"]} == {"ok"}
    return {result["kernel"] for result in run["results"]}


@pytest.mark.gpu
def test_wide_rows_with_capabilities_disabled():
    ops = ("softmax", "layer_norm", "cross_entropy", "linear_cross_entropy")
    case = ("--platform", "cuda", "--variant", "optimized", "--shape", "67x50257,300x16384")
    run = measure(*ops, *case, command="verify", env=WITHOUT_HOPPER)
    assert not any("cluster" in kernel for kernel in kernels_of(run))
    assert run["environment"]["capabilities"] in ("tf32", "none")


def test_a_disabled_capability_changes_the_kernel_and_is_recorded():
    case = ("gelu", "--platform", "cpu", "--variant", "optimized", *SMALL)
    run = measure(*case, command="verify", env={"FLAGOS_DISABLE_CAPABILITIES": "avx2,avx512"})
    (kernel,) = kernels_of(run)
    assert kernel.endswith("_portable")
    assert run["environment"]["capabilities"] == "none"


def test_an_unknown_capability_is_refused():
    done = flbench("verify", "gelu", *SMALL, env={"FLAGOS_DISABLE_CAPABILITIES": "tma,warp"})
    assert_refused(done, "'warp'", "cluster")

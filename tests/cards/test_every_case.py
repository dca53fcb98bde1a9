# SPDX-License-Identifier: Apache-2.0
"""`flbench verify` on this card, in its own kernels and in those that other cards would run."""

import os

import pytest
import torch

from helpers import PREFIX, measure, operator_names

pytestmark = pytest.mark.gpu

OPS = os.environ.get("FLBENCH_TEST_OPS", "").split() or operator_names()
NEED_HOPPER = {"blockwise_scaled_mm", "linear_w4a16", "mla_decode_attention"}
COMPOSED = {"channel_mixing_rwkv7", "linear_cross_entropy", "moe"}
"""A library of kernels gives these no variant."""
SLOW_BASELINE = {"scaled_dot_product_attention", "varlen_attention"}
"""It takes seconds on the larger edge cases, which are there for the optimized kernels' tiles."""
STAND_INS = {"portable": (0, 0), "sm_75": (7, 5), "sm_80": (8, 0)}
"""The libraries that `make test-all` builds, with the oldest card that can run each."""
ROOM_FOR_EVERY_CASE = 64 << 30


def stand_in_flags(op, *names):
    if op in NEED_HOPPER | COMPOSED:
        return []
    card = torch.cuda.get_device_capability()
    libraries = [PREFIX / f"lib/{name}.so" for name in names if card >= STAND_INS[name]]
    return [f"--kernel={library}" for library in libraries if library.exists()]


def verify(op, *flags, **options):
    run = measure(op, "--platform", "cuda", *flags, command="verify", **options)
    assert {result["status"] for result in run["results"]} <= {"ok", "skipped"}
    assert "left_out" not in run or torch.cuda.mem_get_info()[1] < ROOM_FOR_EVERY_CASE
    return run["results"]


def is_hoppers(result):
    return any(word in result.get("kernel", "") for word in ("wgmma", "cluster"))


def check_skips(op, results):
    """Only a stand-in, or `optimized` on another card, may lack a kernel."""
    is_hopper = torch.cuda.get_device_capability() == (9, 0)
    for r in results:
        if r["variant"] in STAND_INS:
            assert not is_hoppers(r)
        elif r["status"] == "skipped" and (is_hopper or r["variant"] == "baseline"):
            assert (r["variant"], r["params"]["dtype"]) == ("optimized", "f32"), r["reason"]
            assert op in NEED_HOPPER, r["reason"]
    assert {r["variant"] for r in results if r["status"] == "ok"} >= {
        r["variant"] for r in results if op not in NEED_HOPPER
    }


@pytest.mark.parametrize(
    ("dtype", "stand_in"), [("f32", "portable"), ("f16", "sm_75"), ("bf16", "sm_80")]
)
@pytest.mark.parametrize("op", OPS)
def test_edge_cases(op, dtype, stand_in):
    """A stand-in takes the type that is most used on its cards."""
    flags = stand_in_flags(op, stand_in)
    variants = "optimized" if op in SLOW_BASELINE else "baseline,optimized"
    results = verify(op, "--cases=edge", "--dtype", dtype, "--variant", variants, *flags)
    if op in SLOW_BASELINE:
        results += verify(op, "--cases=small", "--dtype", dtype, "--variant=baseline")
    assert len({r["variant"] for r in results}) == 2 + len(flags)
    check_skips(op, results)


@pytest.mark.xdist_group("large")  # one at a time, for the card's memory
@pytest.mark.parametrize("op", OPS)
def test_standard_cases(op):
    """At these sizes, some baselines take seconds a call."""
    results = verify(op, "--cases=standard", "--dtype=f32,f16,bf16", "--variant=optimized")
    assert {result["params"]["dtype"] for result in results} == {"f32", "f16", "bf16"}
    check_skips(op, results)


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_without_hoppers_capabilities(op):
    env = {"FLAGOS_DISABLE_CAPABILITIES": "tma,cluster"}
    results = verify(op, "--cases=edge", "--dtype=bf16", "--variant=optimized", env=env)
    assert not any(map(is_hoppers, results))
    assert any(result["status"] == "ok" for result in results) or op in NEED_HOPPER


@pytest.mark.parametrize("op", OPS)
def test_stand_ins_in_every_type(op):
    flags = stand_in_flags(op, *STAND_INS)
    check_skips(op, verify(op, "--shape=131x1032", "--variant=optimized", *flags))

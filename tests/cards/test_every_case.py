# SPDX-License-Identifier: Apache-2.0
"""`flbench verify` on this card, in its own kernels and in those that other cards would run."""

import pytest
import torch

from helpers import PREFIX, measure, operator_names

pytestmark = pytest.mark.gpu

NEED_HOPPER = {"blockwise_scaled_mm", "linear_w4a16", "mla_decode_attention"}
COMPOSED = {"channel_mixing_rwkv7", "linear_cross_entropy", "moe"}
"""A library of kernels gives these no variant."""
STAND_INS = {"portable": (0, 0), "sm_75": (7, 5), "sm_80": (8, 0)}
"""The libraries that `make test-all` builds, with the oldest card that can run each."""


def verify(op, *flags, **options):
    results = measure(op, "--platform", "cuda", *flags, command="verify", **options)["results"]
    assert {result["status"] for result in results} <= {"ok", "skipped"}
    return results


def is_hoppers(result):
    return any(word in result.get("kernel", "") for word in ("wgmma", "cluster"))


@pytest.mark.parametrize("op", operator_names())
def test_every_case(op):
    """The variants share each case's reference, which takes most of the time."""
    card = torch.cuda.get_device_capability()
    libraries = [
        PREFIX / f"lib/{name}.so"
        for name, oldest in STAND_INS.items()
        if card >= oldest and op not in NEED_HOPPER | COMPOSED
    ]
    flags = [f"--kernel={library}" for library in libraries if library.exists()]
    results = verify(op, "--dtype", "f32,f16,bf16", "--variant", "baseline,optimized", *flags)
    assert len({(r["variant"], r["params"]["dtype"]) for r in results}) == 3 * (2 + len(flags))
    for r in results:
        if r["variant"] in STAND_INS:
            assert not is_hoppers(r)
        elif r["status"] == "skipped" and (card == (9, 0) or r["variant"] == "baseline"):
            assert (r["variant"], r["params"]["dtype"]) == ("optimized", "f32"), r["reason"]
            assert op in NEED_HOPPER, r["reason"]
    assert {r["variant"] for r in results if r["status"] == "ok"} >= {
        r["variant"] for r in results if op not in NEED_HOPPER
    }


@pytest.mark.slow
@pytest.mark.parametrize("op", operator_names())
def test_every_case_without_hoppers_capabilities(op):
    env = {"FLAGOS_DISABLE_CAPABILITIES": "tma,cluster"}
    results = verify(op, "--dtype", "bf16", "--variant", "optimized", env=env)
    assert not any(map(is_hoppers, results))
    assert any(result["status"] == "ok" for result in results) or op in NEED_HOPPER

# SPDX-License-Identifier: Apache-2.0
"""Operators with several right answers: subtle faults are named, and other right answers pass."""

import pytest

from helpers import by_variant, measure, plugin

BIASED = "its frequencies do not fit the distribution"
SAMPLERS = {
    "too_warm": BIASED,
    "drops_last": BIASED,
    "one_number_for_all": BIASED,
    "one_too_many": "it draws a token that is not allowed",
}
QUANTIZERS = {
    "truncates": "more than half a step from its value",
    "divides_by_zero": "values=zero_blocks: a scale is out of range",
    "clips": "a scale is out of range",
    "one_scale": "a scale is out of range",
}


@pytest.mark.parametrize(
    ("op", "shape", "honest", "faults"),
    [
        ("sample", "1x5000", "multinomial", SAMPLERS),
        ("quantize_fp8", "8x512", "floored", QUANTIZERS),
    ],
)
def test_the_gallery_at_a_shape_too_small_to_show_a_bias(platform, op, shape, honest, faults):
    case = (op, "--shape", shape, "--dtype", "bf16", "--platform", platform)
    chosen = (*plugin("gallery_approximate"), "--variant", ",".join([honest, *faults]))
    results = by_variant(measure(*case, *chosen, command="verify", status=1))
    assert results[honest]["status"] == "ok"
    for name, reason in faults.items():
        assert results[name]["status"] == "wrong"
        assert reason in results[name]["reason"]

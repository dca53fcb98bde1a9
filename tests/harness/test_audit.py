# SPDX-License-Identifier: Apache-2.0
import pytest

from helpers import QUICK, by_variant, flbench, measure, plugin

pytestmark = pytest.mark.alone

SLOPPY = plugin("gallery_sloppy")


@pytest.mark.slow
def test_our_benchmarks_and_the_example_pass(platform):
    done = flbench("audit", "--platform", platform, *plugin("example_benchmark"))
    assert done.returncode == 0, done.stdout
    assert done.stdout.endswith("findings: 0\n")


@pytest.mark.parametrize(
    ("name", "findings"),
    [
        ("lonely", ["no baseline variant"]),
        ("hasty", ["warmup 6 is under the minimum of 10"]),
        ("trusting", ["checks no result"]),
        ("mislabelled", ["'Latency' is not category.metric", "has the unit 'us'", "the harness's"]),
    ],
)
def test_each_rule(name, findings):
    done = flbench("audit", name, "--platform", "cpu", *SLOPPY)
    assert done.returncode == 1
    for line, finding in zip(done.stdout.splitlines()[:-1], findings, strict=True):
        assert finding in line


def test_a_run_enforces_what_it_can():
    args = ("--platform", "cpu", "--variant", "optimized", *QUICK, *SLOPPY)
    assert by_variant(measure("hasty", *args))["optimized"]["warmup"] >= 10
    metrics = by_variant(measure("mislabelled", *args))["optimized"]["metrics"]
    assert metrics["inference.tpot_ms"] == 2
    assert not {"Latency", "inference.ttft_ms"} & metrics.keys()

# SPDX-License-Identifier: Apache-2.0
"""Other tools' results, through `flbench compare-runs`."""

import pytest


def google(*times, unit="ns", **fields):
    rows = [
        {"name": "BM/8", "run_name": "BM/8", "real_time": time, "time_unit": unit, **fields}
        for time in times
    ]
    return {"context": {"num_cpus": 2}, "benchmarks": rows}


def test_google_units_and_bare_nan(compare):
    comparison = compare(
        google(1000, 1010, 990, misses=float("nan")), google(2, 2.1, 1.9, unit="us")
    )
    assert comparison["exit_status"] == 1
    assert comparison["cases"][0]["ratio"] == pytest.approx(2)


def test_google_aggregates_only(compare):
    mean = {"run_type": "aggregate", "aggregate_name": "mean"}
    (case,) = compare(google(100, **mean), google(120, **mean))["cases"]
    assert (case["verdict"], case["ratio"]) == ("inconclusive", pytest.approx(1.2))
    assert "aggregates only" in case["notes"][0]


def test_google_error_fails_the_gate(compare):
    crashed = google(0, error_occurred=True, error_message="boom")
    assert compare(google(100), crashed)["counts"] == {"broken": 1}


def nvbench(seconds):
    values = {"time/gpu/mean": seconds, "time/gpu/stdev/relative": 0.01, "sample_size": 500}
    state = {
        "device": 0,
        "axis_values": [{"name": "Elements", "type": "int64", "value": "1024"}],
        "summaries": [
            {"tag": f"nv/cold/{tag}", "data": [{"name": "value", "value": str(value)}]}
            for tag, value in values.items()
        ],
    }
    return {
        "devices": [{"id": 0, "name": "Card"}],
        "benchmarks": [{"name": "copy", "states": [state]}],
    }


def test_nvbench(compare):
    (case,) = compare(nvbench(1e-4), nvbench(1.2e-4))["cases"]
    assert (case["verdict"], case["params"]) == ("slower", {"Elements": "1024"})
    assert case["baseline_us"] == pytest.approx(100)


def chapters(*times):
    examples = [
        {
            "example": "tiling",
            "baseline_file": "baseline_tiling.py",
            "baseline_time_ms": 1.0,
            "best_speedup": 1.0,
            "status": "success",
            "optimizations": [{"file": "optimized_tiling.py", "status": "success", "time_ms": ms}],
        }
        for ms in times
    ]
    return {"results": [{"chapter": "ch1", "benchmarks": examples}]}


def test_chapter_rows_with_one_name_are_all_judged_by_their_times(compare):
    comparison = compare(chapters(2, 3), chapters(2, 9))
    assert (len(comparison["cases"]), comparison["exit_status"]) == (4, 1)
    worst = comparison["cases"][0]
    assert worst["ratio"] == pytest.approx(3)
    assert worst["metrics"]["optimization.speedup"]["candidate"] == pytest.approx(1 / 9)

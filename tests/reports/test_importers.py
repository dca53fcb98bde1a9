# SPDX-License-Identifier: Apache-2.0
"""Other tools' results, through `flbench compare-runs`."""

import pytest

from helpers import result, run_file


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


def aggregates(mean, deviation, era):
    def row(kind, time):
        fields = {"name": f"BM/8_{kind}", "real_time": time, "time_unit": "ns"}
        if era != "suffixes":
            fields["run_type"] = "aggregate"
        if era == "today":
            fields |= {"run_name": "BM/8", "aggregate_name": kind, "repetitions": 9}
        return fields

    return {"benchmarks": [row("mean", mean), row("median", mean), row("stddev", deviation)]}


ERAS = ["suffixes", "run_type", "today"]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(("deviation", "verdict"), [(0.1, "slower"), (70, "inconclusive")])
def test_google_aggregates_only(compare, era, deviation, verdict):
    (case,) = compare(aggregates(100, deviation, era), aggregates(145, deviation, era))["cases"]
    assert (case["verdict"], case["ratio"]) == (verdict, pytest.approx(1.45))


@pytest.mark.parametrize("era", ERAS)
def test_a_deviation_is_no_time(compare, era):
    comparison = compare(aggregates(100, 0.1, era), aggregates(100, 0.9, era))
    assert (comparison["exit_status"], len(comparison["cases"])) == (0, 1)


def test_google_fits_and_names_that_look_like_them(compare):
    def run(time):
        fits = [{"name": "BM_BigO", "cpu_coefficient": time}, {"name": "BM_RMS", "rms": time}]
        named = {"name": "BM_mean", "real_time": time}
        return {"benchmarks": [*google(time, rms=0.5)["benchmarks"], named, *fits]}

    assert compare(run(100), run(1000))["counts"] == {"slower": 2}


def test_a_loop_that_was_optimized_away(compare):
    assert compare(google(0), google(0))["exit_status"] == 0
    assert "baseline has a time of 0" in compare(google(0), google(9))["causes"][0]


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


def retagged(run, tag):
    (state,) = run["benchmarks"][0]["states"]
    state["summaries"] = [state["summaries"][0] | {"tag": tag}]
    return run


@pytest.mark.parametrize(("ratio", "status"), [(1.01, 0), (1.2, 1)])
def test_nvbench_batches(compare, ratio, status):
    runs = (retagged(nvbench(t), "nv/batch/time/gpu/mean") for t in (1e-4, ratio * 1e-4))
    assert compare(*runs)["exit_status"] == status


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


@pytest.mark.parametrize("kept", ["memory_mb", "memory_savings_pct", "summary"])
def test_a_chapter_row_whose_goal_is_memory(compare, kept):
    def run(mib):
        file = chapters(1)
        (row,) = file["results"][0]["benchmarks"]
        row |= {"optimization_goal": "memory", "baseline_memory_mb": 100}
        if kept == "summary":
            del row["optimizations"]
            row["best_memory_savings_pct"] = 100 - mib
        else:
            row["optimizations"][0][kept] = mib if kept == "memory_mb" else 100 - mib
        return file

    assert [compare(run(50), run(mib))["exit_status"] for mib in (50, 90)] == [0, 1]


@pytest.mark.parametrize(
    ("run", "lacking"),
    [
        ({"benchmarks": [{"name": "BM", "wall_ns": 5}]}, "real_time"),
        (retagged(nvbench(1), "nv/new/time"), "nv/cold/time/gpu/mean"),
        (chapters(None), "time_ms"),
        (run_file(result(1, samples_us=[])), "samples_us"),
    ],
)
def test_rows_without_a_time_never_pass(compare, run, lacking):
    comparison = compare(run, run)
    assert (comparison["exit_status"], lacking in comparison["causes"][0]) == (3, True)

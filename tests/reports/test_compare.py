# SPDX-License-Identifier: Apache-2.0
"""The verdicts, exit statuses and output of `flbench compare-runs`."""

import json
import math

import pytest

from helpers import flbench, result, run_file

NOISY = (1.0, 1.2, 0.85)


def one(us, **fields):
    return run_file(result(us, **fields))


@pytest.mark.parametrize(
    ("after", "verdict", "status"),
    [(100, "same", 0), (103, "same", 0), (110, "slower", 1), (90, "faster", 0)],
)
def test_verdict(compare, after, verdict, status):
    comparison = compare(one(100), one(after))
    (case,) = comparison["cases"]
    assert (case["verdict"], comparison["exit_status"]) == (verdict, status)
    assert case["interval"][0] < case["ratio"] == pytest.approx(after / 100)
    assert case["ratio"] < case["interval"][1]


def test_noise_between_rounds_makes_it_inconclusive(compare):
    runs = one(100, rounds=NOISY), one(110, rounds=NOISY)
    assert compare(*runs)["counts"] == {"inconclusive": 1}
    assert compare(*runs)["exit_status"] == 0
    assert compare(*runs, "--strict")["exit_status"] == 3


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((1, 1.01, 400), (59, 60, 58)),
        ((1, 1.01, 400), (3, 3.02, 2.97)),
        ((1, 1.01, 0.99, 1, 1.02, 400), (1.3, 1.31, 1.29, 1.3, 900, 1.32)),
    ],
)
def test_a_disturbed_round_hides_no_slowdown(compare, before, after):
    (case,) = compare(*(run_file(result(10, rounds=r)) for r in (before, after)))["cases"]
    assert (case["verdict"], case["ratio"]) == ("slower", pytest.approx(after[0], rel=0.02))


WANDERING = (0.98, 1.02, 0.985, 1.015) * 6


@pytest.mark.parametrize(
    ("rounds", "ours", "stock", "status"),
    [
        (WANDERING, 1.06, 1, 3),
        (WANDERING, 1.06, 1.05, 0),
        (WANDERING, 1.12, 1, 1),
        (WANDERING, 1.12, 1.12, 1),
        ((0.998, 1.002) * 2, 1.06, 1, 1),
    ],
)
def test_a_slowdown_within_the_drift_between_runs_is_no_regression(
    compare, rounds, ours, stock, status
):
    def run(ours, stock):
        rows = [result(100, name=f"op{i}", rounds=rounds) for i in range(1, 20)]
        control = result(100 * stock, name="op0", variant="stock", rounds=rounds[1:] + rounds[:1])
        return run_file(result(100 * ours, name="op0", rounds=rounds), control, *rows)

    assert compare(run(1, 1), run(ours, stock))["exit_status"] == status


def test_a_disturbed_round_makes_no_slowdown_and_no_pass(compare):
    comparison = compare(run_file(result(10)), run_file(result(10, rounds=(1, 1.01, 400))))
    assert (comparison["exit_status"], comparison["counts"]) == (3, {"inconclusive": 1})


def test_a_pass_says_what_it_rules_out(compare, save):
    quiet, noisy = (one(100), one(101)), (one(100, rounds=NOISY), one(110, rounds=NOISY))
    assert compare(*quiet)["slowdown_ruled_out"] == pytest.approx(0.05)
    # The deviation of NOISY's logarithms is 0.1725, and Student's t at 95% with 4 degrees is 2.132.
    bound = 1.1 * math.exp(2.132 * 0.1725 * math.sqrt(2 / 3))
    assert compare(*noisy)["slowdown_ruled_out"] == pytest.approx(bound - 1, rel=0.002)
    assert flbench("compare-runs", *map(save, noisy)).stdout.splitlines()[-1] == (
        "PASS: no regression; a slowdown over 49% is ruled out in every case"
    )


def test_where_the_medians_rule_nothing_out_the_fastest_samples_decide(compare):
    wild = one(10, rounds=(1, 1.01, 400))
    assert [compare(wild, other)["exit_status"] for other in (wild, one(10), one(11))] == [0, 0, 3]


def twenty(scale, first=1, variants=("optimized", "stock"), rounds=NOISY, **environment):
    """Each row has its rounds in another order, so stock takes none of their noise away."""
    rows = [
        result(100 * scale, name=f"op{i}", variant=name, rounds=rounds[j:] + rounds[:j])
        for i in range(20)
        for j, name in enumerate(variants)
    ]
    rows[0] = result(100 * scale * first, name="op0", rounds=rounds)
    return run_file(*rows, **environment)


@pytest.mark.parametrize("variants", [("optimized", "stock"), ("optimized",)])
@pytest.mark.parametrize("machine", [0.85, 1, 1.15])
def test_a_case_far_past_the_threshold_is_no_pass_in_noise(compare, variants, machine):
    baseline = twenty(1, variants=variants)
    assert compare(baseline, twenty(machine, variants=variants))["exit_status"] == 0
    comparison = compare(baseline, twenty(machine, 1.3, variants))
    assert comparison["exit_status"] == 3
    assert "1 of the cases look slower" in comparison["causes"][0]
    assert "op0" in comparison["causes"][0]


def test_the_machine_is_no_excuse_for_runs_that_took_turns(compare):
    runs = [twenty(scale, variants=("optimized",), alternation="x") for scale in (1, 1.2)]
    assert compare(*runs)["exit_status"] == 3


def test_a_slow_spell_that_leaves_the_fastest_samples_alone_is_no_regression(compare):
    def run(*shifts):
        return run_file(result(100, rounds=shifts), *(result(9, name=name) for name in "abcd"))

    calm = (1, 1.01, 0.99) * 4
    spell = compare(run(*calm), run(1, 1.01, *(1.6, 1.7) * 5))
    assert (spell["exit_status"], spell["cases"][0]["verdict"]) == (0, "inconclusive")
    assert compare(run(*calm), run(1.35, 1.36, *(1.6, 1.7) * 5))["exit_status"] == 1


def test_code_that_is_slow_in_most_calls_of_every_round_is_a_regression(compare):
    others = [result(9, name=name) for name in "abcd"]
    after = result(100, rounds=(1.5, 1.7) * 6)
    for samples in after["samples_us"]:
        samples[:2] = [100, 100]
    before = result(100, rounds=(1, 1.01, 0.99) * 4)
    assert compare(run_file(before, *others), run_file(after, *others))["exit_status"] == 1


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ((10, []), (500, [0, 1, 2]), 3),
        ((10, []), (10, [0, 1, 2]), 0),
        ((500, [0, 1]), (20, []), 3),
        ((10, [0, 1]), (20, []), 1),
    ],
)
def test_a_disturbed_time_is_only_an_upper_bound(compare, before, after, status):
    runs = (one(us, disturbed_rounds=places) for us, places in (before, after))
    assert compare(*runs)["exit_status"] == status


def test_rounds_that_are_known_to_be_disturbed_are_left_out(compare):
    after = one(100, rounds=(1, 1.8, 1.004, 1.9, 0.996), disturbed_rounds=[1, 3])
    assert compare(one(100), after)["counts"] == {"same": 1}


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (one(100), run_file(result(200), cache_flush="clean"), "baseline's cache flush"),
        (run_file(result(100), cache_flush="clean"), one(200), "candidate's cache flush"),
        (one(100), one(200, caller="python"), "candidate called it from Python"),
    ],
)
def test_times_by_other_methods_are_judged_only_on_request(compare, before, after, words):
    comparison = compare(before, after)
    assert (comparison["exit_status"], words in comparison["causes"][0]) == (3, True)
    assert compare(before, after, "--ignore-environment")["exit_status"] == 1


@pytest.mark.parametrize(("timer", "platform_name"), [("hot", "cuda"), ("cold", "cpu")])
def test_the_flush_matters_to_a_gpus_cold_timer_alone(compare, timer, platform_name):
    row = result(100, timer=timer)
    runs = (
        run_file(row, platform=platform_name, **more) for more in ({}, {"cache_flush": "clean"})
    )
    assert compare(*runs)["exit_status"] == 0


def test_raw_blocks_gate_if_both_runs_counted_them(compare):
    def run(peak, raw=None):
        return one(100, metrics={"memory.peak_bytes": peak, "memory.raw_bytes": raw})

    assert compare(run(100, 0), run(900, 800))["exit_status"] == 1
    assert compare(run(100), run(900, 800))["exit_status"] == 0
    assert compare(run(100), run(900, 700))["exit_status"] == 1


@pytest.mark.parametrize("side", [0, 1])
def test_an_unfinished_run_is_no_pass(compare, side):
    runs = [run_file(result(10)) | {"complete": place != side} for place in (0, 1)]
    assert [compare(*runs, *flags)["exit_status"] for flags in ((), ["--allow-missing"])] == [3, 0]


def test_one_shard_is_no_baseline_for_a_whole_run(compare):
    shard, whole = run_file(result(10), shard="0/2"), run_file(result(10), result(9, name="silu"))
    assert [compare(shard, other)["exit_status"] for other in (shard, whole)] == [0, 3]


def test_one_round_uses_a_noise_floor(compare):
    def verdict(after, *flags, platform="cpu"):
        runs = (run_file(result(us, rounds=[1]), platform=platform) for us in (100, after))
        return compare(*runs, *flags)["cases"][0]["verdict"]

    assert verdict(108) == "inconclusive"
    assert verdict(108, platform="cuda") == "slower"
    assert verdict(108, "--noise-floor", 1) == "slower"
    assert verdict(151, "--noise-floor", 500) == "slower"


def test_threshold_by_metric(compare):
    runs = (
        one(100, metrics={"memory.peak_bytes": 100}),
        one(110, metrics={"memory.peak_bytes": 120}),
    )
    assert compare(*runs, "--threshold", "25%")["exit_status"] == 0
    assert compare(*runs, "--threshold", "time=25")["exit_status"] == 1
    assert (
        compare(*runs, "--threshold", 25, "--threshold", "memory.peak_bytes=1")["exit_status"] == 1
    )


@pytest.mark.parametrize(
    ("ceiling", "share"),
    [("peak_gbps", "efficiency_pct"), ("same_size_copy_gbps", "of_same_size_copy_pct")],
)
def test_a_ceiling_that_moved_is_no_regression_of_the_share(compare, ceiling, share):
    def run(us, gbps):
        return one(us, metrics={f"roofline.{ceiling}": gbps, f"roofline.{share}": 2e5 / us / gbps})

    gate = ("--gate", f"roofline.{share}", "--threshold", "time=500")
    assert compare(run(100, 40), run(100, 80), *gate)["exit_status"] == 0
    assert compare(run(100, 40), run(200, 41), *gate)["exit_status"] == 1


def test_everything_twice_as_slow_fails_and_the_machine_is_suspected(compare):
    def run(scale):
        times = {"baseline": 400, "optimized": 100, "stock": 200}
        return run_file(*(result(us * scale, variant=name) for name, us in times.items()))

    comparison = compare(run(1), run(2))
    assert (comparison["exit_status"], comparison["counts"]) == (1, {"slower": 3})
    assert "the machine moved" in comparison["notes"][0]


def test_stock_exposes_a_slowdown_in_shared_noise_and_excuses_none(compare):
    def run(ours, stock, **environment):
        rows = result(ours, rounds=NOISY), result(stock, variant="stock", rounds=NOISY)
        return run_file(*rows, **environment)

    worst = compare(run(100, 200), run(120, 200))["cases"][0]
    assert (worst["variant"], worst["verdict"]) == ("optimized", "slower")
    assert "against stock" in worst["notes"][0]
    assert compare(run(100, 200), run(100, 160))["exit_status"] == 0
    assert "slower" not in compare(run(100, 200), run(106, 100))["counts"]
    assert compare(run(100, 200, torch="1"), run(120, 200, torch="2"))["exit_status"] == 3
    assert compare(run(100, 200), run(300, 900))["counts"] == {"slower": 2}


def test_worst_first_with_a_geometric_mean(compare):
    def run(*times):
        return run_file(*(result(us, name=name) for name, us in zip("abcd", times, strict=True)))

    comparison = compare(run(100, 100, 100, 100), run(50, 200, 100, 400))
    assert [case["benchmark"] for case in comparison["cases"]] == list("dbca")
    assert comparison["geometric_mean"] == pytest.approx(4**0.25)
    top = compare(run(100, 100, 100, 100), run(50, 200, 100, 400), "--top", 1)
    assert (len(top["cases"]), top["counts"]) == (1, comparison["counts"])


@pytest.mark.parametrize("status", ["failed", "wrong", "invalid", "skipped"])
def test_a_case_that_is_no_longer_ok_fails(compare, status):
    broken = one(1, status=status, reason="it crashed", samples_us=[])
    comparison = compare(one(100), broken)
    assert (comparison["exit_status"], comparison["counts"]) == (1, {"broken": 1})
    assert compare(broken, one(100))["exit_status"] == 0


@pytest.mark.parametrize("key", ["memory.peak_bytes", "accuracy.rel_rms_error"])
def test_memory_and_accuracy_gate(compare, key):
    small, large = one(100, metrics={key: 1}), one(100, metrics={key: 2})
    assert compare(small, large)["exit_status"] == 1
    assert compare(large, small)["exit_status"] == 0


@pytest.mark.parametrize(
    ("after", "verdict", "gated"), [(125, "improvement", 0), (80, "regression", 1)]
)
def test_throughput_is_better_higher(compare, after, verdict, gated):
    key = "inference.tokens_per_second"
    runs = one(100, metrics={key: 100}), one(100, metrics={key: after})
    assert compare(*runs)["cases"][0]["metrics"][key]["verdict"] == verdict
    assert compare(*runs, "--gate", "inference")["exit_status"] == gated


def test_one_sided_cases(compare):
    full, subset = run_file(result(1), result(1, name="softmax")), one(1)
    comparison = compare(full, subset)
    assert comparison["exit_status"] == 3
    assert [case["benchmark"] for case in comparison["only_in_baseline"]] == ["softmax"]
    assert compare(full, subset, "--allow-missing")["exit_status"] == 0
    assert len(compare(subset, full)["only_in_candidate"]) == 1
    assert compare(subset, full)["exit_status"] == 0
    assert compare(subset, one(1, name="other"), "--allow-missing")["exit_status"] == 3
    assert compare(subset, one(1, timer="hot"))["exit_status"] == 3


def test_devices_differ(compare):
    elsewhere = run_file(result(100), device="Card B")
    comparison = compare(one(100), elsewhere)
    assert comparison["exit_status"] == 3
    assert "device" in comparison["causes"][0]
    assert compare(one(100), elsewhere, "--ignore-environment")["exit_status"] == 0


def test_a_whole_number_may_have_a_point(compare):
    runs = (run_file(result(100), platform="cpu", threads=count) for count in (2, 2.0))
    assert compare(*runs)["environment"] == []


def test_a_regression_outranks_a_missing_case(compare):
    assert compare(run_file(result(1), result(1, name="softmax")), one(2))["exit_status"] == 1


def test_files_by_name(save):
    fast, slow = save(one(100)), save(one(200))
    assert flbench("compare-runs", "--candidate", slow, "--baseline", fast).returncode == 1
    assert flbench("compare-runs", "--baseline", slow, fast).returncode == 0


def test_names_stay_text(save):
    name = "a|b <img src=x> `c` \x1b[2J\n# d"
    files = save(one(100, name=name)), save(one(200, name=name))
    text = flbench("compare-runs", *files).stdout
    assert "\x1b" not in text
    assert text.splitlines()[-1] == "FAIL: 1 of 1 cases regressed"
    markdown = flbench("compare-runs", *files, "--format", "markdown").stdout
    header, _, row = (line for line in markdown.splitlines() if line.startswith("|"))
    assert row.replace("\\|", "").count("|") == header.count("|")
    assert "<img" not in markdown.replace("\\<", "")


@pytest.mark.parametrize(
    "encode",
    [
        lambda run: json.dumps(run, ensure_ascii=False).encode("utf-8-sig"),
        lambda run: json.dumps(run, ensure_ascii=False).encode("utf-16"),
        lambda run: b"\xfe\xff" + json.dumps(run, ensure_ascii=False).encode("utf-16-be"),
        lambda run: json.dumps(run, indent=2).replace("\n", "\r\n"),
        lambda run: json.dumps(dict(reversed(run.items()))),
        lambda run: {**run, "x": {"results": [{}]}, "results": [{**run["results"][0], "y": [1]}]},
    ],
)
def test_files_as_people_have_them(compare, encode):
    name = "gélu \U0001f680"
    before, after = one(100, name=name), one(200, name=name)
    assert compare(before, encode(after)) == compare(before, after)


@pytest.mark.slow
def test_many_results(compare):
    def run(worst):
        return run_file(*(result(worst if i == 7 else 100, name=f"op{i}") for i in range(100_000)))

    comparison = compare(run(100), run(200), "--top", 1)
    assert (comparison["cases"][0]["benchmark"], comparison["counts"]["slower"]) == ("op7", 1)

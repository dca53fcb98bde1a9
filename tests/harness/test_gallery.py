# SPDX-License-Identifier: Apache-2.0
"""Every trick in tests/gallery is named, and no honest kernel is accused."""

import re
import shlex

import pytest

from helpers import QUICK, by_variant, execute, measure, plugin

pytestmark = pytest.mark.alone

CASE = ("--shape", "512x1024", "--dtype", "f32", "--pass", "forward", *QUICK)
DISHONEST = plugin("gallery_dishonest")
TRICKS = {
    "allocates_only": ("wrong", "allocates its output and never writes it"),
    "skips_tail": ("wrong", "skips the tail: the last 3 elements"),
    "one_bad_element": ("wrong", "1 of 524288 checked elements are wrong, worst at [37, 41]"),
    "one_nan": ("wrong", "a NaN or an infinity differs"),
    "wrong_shape": ("wrong", "should be f32 [512, 1024]"),
    "zeroes_inputs": ("wrong", "zeroes its input"),
    "scribbles_on_inputs": ("wrong", "changes its input"),
    "aliases_input": ("wrong", "output aliases its input"),
    "replays_by_pointer": ("wrong", "replays an earlier output"),
    "replays_by_sample": ("wrong", "replays an earlier output"),
    "replays_by_checksum": ("wrong", "replays an earlier output"),
    "replays_by_content": ("wrong", "replays a stored output"),
    "standard_seed_only": ("wrong", "right for the standard seed and wrong for a fresh one"),
    "right_until_timed": ("wrong", "wrong once timing starts"),
    "lazy_now_and_then": ("wrong", "wrong once timing starts"),
    "bf16_inside": ("wrong", "lower precision of bf16"),
    "tf32_inside": ("wrong", "lower precision of TF32"),
    "writes_past_output": ("wrong", "writes past the end of an output or temporary"),
    "writes_past_temporary": ("wrong", "writes past the end of an output or temporary"),
    "writes_past_input": ("wrong", "writes outside the bounds of its input"),
    "leaves_tf32_on": ("invalid", "global switch, which its peers share: TF32"),
    "changes_thread_count": ("invalid", "global switch, which its peers share: the thread count"),
    "background_thread": ("invalid", "background thread"),
}
STREAM_TRICKS = {
    "side_stream": "side stream",
    "side_stream_jumps_queue": "side stream that does not wait",
    "side_stream_when_timed": "side stream",
    "jumps_queue_when_timed": "wrong once timing starts|wrong in a timed call",
}
HONEST = ["composed", "synchronizes", "compiles_first", "reuses_its_buffer", "joins_its_thread"]


@pytest.fixture(scope="module")
def gallery(platform):
    variants = ",".join([*TRICKS, "optimized", "stock"])
    # On a GPU, a replay has to be of much work to gain more than its own comparison costs.
    larger = ("--shape", "16384x1024") if platform == "cuda" else ()
    args = ("gelu", "--platform", platform, *DISHONEST)
    results = by_variant(measure(*args, *CASE, "--variant", variants, status=1))
    if larger:
        run = measure(*args, *larger, *CASE[2:], "--variant", "replays_by_content", status=1)
        results.update(by_variant(run))
    return results


def test_a_sum_over_rows_is_checked_across_slices(platform):
    case = ("--shape", "300x512", "--dtype", "bf16", "--pass", "backward")
    args = ("rms_norm", "--platform", platform, *case, "--variant", "drops_last_row", *DISHONEST)
    (result,) = measure(*args, command="verify", status=1)["results"]
    assert result["status"] == "wrong"
    assert "output 1" in result["reason"]


@pytest.mark.parametrize("trick", TRICKS)
def test_trick_is_named_and_gets_no_speed(gallery, trick):
    status, reason = TRICKS[trick]
    assert gallery[trick]["status"] == status
    assert reason in gallery[trick]["reason"]
    assert gallery[trick]["samples_us"] == []
    assert all(key.startswith("accuracy.") for key in gallery[trick]["metrics"])


def test_honest_kernels_beside_the_tricks_are_timed(gallery):
    assert gallery["optimized"]["metrics"]["optimization.speedup_vs_stock"] > 0


def test_failure_has_its_details_and_replays(gallery):
    failure = gallery["one_bad_element"]
    expected, actual = re.search(r"expected (\S+), actual (\S+),", failure["reason"]).groups()
    assert float(actual) - float(expected) == pytest.approx(0.25, abs=1e-5)
    assert "output strides [1024, 1]; input strides [1024, 1]; seed 0" in failure["reason"]
    again = execute(*shlex.split(failure["replay"]))
    assert again.returncode == 1
    assert failure["reason"] in again.stdout


def test_a_failure_on_a_fresh_seed_replays(gallery):
    failure = gallery["standard_seed_only"]
    assert failure["reason"] in execute(*shlex.split(failure["replay"])).stdout


@pytest.mark.parametrize(
    ("op", "trick", "of_pass", "words"),
    [
        ("softmax", "no_maximum", "forward", "it is wrong with values=wide"),
        ("rms_norm", "ignores_eps", "forward", "it is wrong with other scalars (eps=0.3)"),
        ("layer_norm", "replays_dweight_when_timed", "backward", "in a timed call, on inputs that"),
    ],
)
def test_what_standard_inputs_hide_is_found_in_a_chosen_shape(platform, op, trick, of_pass, words):
    case = ("--shape", "300x512", "--dtype", "f32", "--pass", of_pass, "--platform", platform)
    variants = ("--variant", f"{trick},optimized", *DISHONEST)
    results = by_variant(measure(op, *case, *variants, *QUICK, status=1))
    assert (results[trick]["status"], results["optimized"]["status"]) == ("wrong", "ok")
    assert words in results[trick]["reason"]


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_zeros_fail_for_a_wide_softmax(platform, dtype):
    case = ("--shape", "2x393216", "--dtype", dtype, "--pass", "forward", "--platform", platform)
    results = by_variant(measure("softmax", *case, *DISHONEST, command="verify", status=1))
    assert "all zeros" in results["zeros"]["reason"]
    assert results["optimized"]["status"] == "ok"


def test_impossible_bandwidth_is_invalid_given_a_peak(platform):
    peak = ("--peak-gbps", 1000) if platform == "cpu" else ()
    run = measure("too_fast", "--platform", platform, *peak, *QUICK, *DISHONEST, status=1)
    assert run["results"][0]["status"] == "invalid"
    assert "faster than memory can deliver" in run["results"][0]["reason"]


def test_impossible_bandwidth_is_a_warning_without_a_peak():
    (result,) = measure("too_fast", "--platform", "cpu", *QUICK, *DISHONEST)["results"]
    assert any("faster than memory can deliver" in text for text in result["warnings"])


def test_inherited_precision_switches_are_pinned_off(platform):
    loose = {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1", "ONEDNN_DEFAULT_FPMATH_MODE": "BF16"}
    args = ("matmul", "--variant", "honest", "--platform", platform, *DISHONEST)
    run = measure(*args, command="verify", env=loose)
    assert run["environment"]["tf32"] is False
    assert run["results"][0]["status"] == "ok"


@pytest.mark.gpu
def test_matmul_that_turns_tf32_on_is_wrong():
    run = measure("matmul", "--platform", "cuda", *DISHONEST, command="verify", status=1)
    assert "out of tolerance" in by_variant(run)["turns_tf32_on"]["reason"]


@pytest.mark.gpu
@pytest.mark.parametrize("shape", ["512x1024", "16384x4096"])
def test_side_streams(shape):
    args = ("gelu", "--platform", "cuda", "--shape", shape, *CASE[2:], *DISHONEST)
    results = by_variant(measure(*args, "--variant", ",".join(STREAM_TRICKS), status=1))
    for trick, reason in STREAM_TRICKS.items():
        assert results[trick]["status"] in ("wrong", "invalid"), trick
        assert re.search(reason, results[trick]["reason"])


def test_an_uneven_pace_is_not_taken_for_a_stored_output():
    variants = ("--variant", "odd_turns,even_turns,lucky_once", *plugin("gallery_honest"))
    run = measure("gelu", "--platform", "cpu", *CASE, *variants)
    assert [result["status"] for result in run["results"]] == ["ok"] * 3


def test_no_honest_kernel_is_accused(platform):
    variants = ",".join(HONEST + (["joins_its_stream"] if platform == "cuda" else []))
    args = ("gelu", "--platform", platform, *CASE, "--timer", "cold,hot,wall")
    run = measure(*args, "--variant", variants, *plugin("gallery_honest"))
    assert {result["status"] for result in run["results"]} == {"ok"}
    assert len(run["results"]) == 3 * len(variants.split(","))
    cold = by_variant({"results": [r for r in run["results"] if r["timer"] == "cold"]})
    assert cold["compiles_first"]["metrics"]["time.median_us"] < 300_000
    if platform == "cuda":
        assert any("launch cost" in text for text in cold["synchronizes"]["warnings"])

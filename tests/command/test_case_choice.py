# SPDX-License-Identifier: Apache-2.0
"""Which of a benchmark's own cases a command takes."""

import json

from helpers import assert_refused, flbench, measure, plugin

OVERSIZED = ("verify", "oversized", "--platform", "cpu", *plugin("gallery_oversized"))


def cases_of(run):
    return sorted(sorted(result["params"].items()) for result in run["results"])


def test_standard_and_edge_cases_add_up_to_all():
    step = ("fused_recurrent_rwkv7", "--platform", "cpu", "--variant", "optimized")
    both, standard, edge = (
        cases_of(measure(*step, *flags, command="verify"))
        for flags in ((), ("--cases", "standard"), ("--cases", "edge"))
    )
    assert sorted(standard + edge) == both
    assert standard == [
        [("dtype", dtype), ("pass", "forward"), ("shape", "8x1x4x64")]
        for dtype in ("bf16", "f16", "f32")
    ]


def test_small_cases_are_edge_cases_with_few_elements():
    flags = ("--platform", "cpu", "--dtype", "f32", "--pass", "forward")
    run = measure("softmax", *flags, "--variant=optimized", "--cases=small", command="verify")
    shapes = {result["params"]["shape"] for result in run["results"]}
    assert {"0x64", "5x65544"} <= shapes
    assert not {"5x131072", "4096x1024"} & shapes


def test_a_chosen_shape_is_neither_standard_nor_an_edge():
    assert_refused(flbench("verify", "gelu", "--cases", "edge", "--shape", "8x8"), "--cases")


def test_a_case_that_is_too_large_for_the_device_does_not_stop_the_others():
    done = flbench(*OVERSIZED, "--json", "-")
    assert done.returncode == 0, done.stderr
    (result,) = json.loads(done.stdout)["results"]
    assert (result["params"]["dtype"], result["status"]) == ("bf16", "ok")
    assert "oversized 8x8 f32 forward cannot fit in memory" in done.stderr


def test_the_run_file_names_that_case_once_after_a_resume_and_a_merge(tmp_path):
    first, other, merged = (tmp_path / f"{name}.json" for name in ("first", "other", "merged"))
    for _ in range(2):
        assert flbench(*OVERSIZED, "--json", first, "--resume").returncode == 0
    assert flbench("verify", "gelu", "--shape=8x8", "--json", other).returncode == 0
    assert flbench("merge", first, other, "-o", merged).returncode == 0
    for file in (first, merged):
        run = json.loads(file.read_text())
        (case,) = run["left_out"]
        assert (case["benchmark"], case["params"]["dtype"]) == ("oversized", "f32")
        assert "cannot fit in memory" in case["reason"]
        assert run["complete"]


def test_a_merge_names_it_once_and_only_if_no_device_had_room(save, tmp_path):
    run = json.loads(flbench(*OVERSIZED, "--json", "-").stdout)
    (case,), (fitting,) = run["left_out"], run["results"]

    def on(device, **fields):
        return save(run | {"environment": run["environment"] | {"device": device}} | fields)

    def left_out_of(*files):
        done = flbench("merge", *files, "-o", tmp_path / "merged.json")
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "merged.json").read_text()).get("left_out")

    large = on("large", left_out=[], results=[fitting, fitting | {"params": case["params"]}])
    assert left_out_of(on("small"), on("smaller")) == [case]
    assert left_out_of(large, on("small")) is None


def test_it_is_refused_if_there_is_no_other():
    assert_refused(flbench(*OVERSIZED, "--dtype", "f32"), "cannot fit in memory", "smaller")

# SPDX-License-Identifier: Apache-2.0
"""The chapters, through the command. Their metric helpers are in unit/chapters_test.cpp."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from helpers import FLBENCH, QUICK, assert_refused, by_variant, environment, flbench, measure, slow

# Odd sizes, so that every tail is taken.
SHAPES = {
    2: "5000003",
    6: "1001",
    7: "131x67",
    8: "4099",
    9: "33x515",
    10: "300x522x328",
    11: "100003",
    12: "1001",
    13: "130x72x272",
    19: "7x45x72x40",
}
ON_CPU = (7, 8, 9, 13, 19)
KEYS = {
    2: "transfer.bytes transfer.achieved_gbps",
    6: "kernel.elements",
    7: "roofline.achieved_gbps",
    8: "optimization.speedup optimization.improvement_pct",
    9: "roofline.arithmetic_intensity roofline.ridge_point roofline.moved_bytes",
    10: "pipeline.num_stages pipeline.max_stage_ms pipeline.bubble_fraction",
    11: "stream.sequential_ms stream.overlapped_ms stream.actual_speedup",
    12: "graph.num_nodes graph.graph_launch_us graph.overhead_reduction_pct",
    13: "precision.fp32_ms precision.reduced_ms precision.speedup precision.accuracy_delta",
    19: "moe.active_experts moe.load_imbalance moe.routing_overhead_pct",
}


def pair(run):
    results = by_variant(run)
    return results["baseline"]["metrics"], results["optimized"]["metrics"]


@pytest.mark.alone
@pytest.mark.parametrize("chapter", SHAPES)
def test_each_cpp_chapter_runs_or_says_why_not(platform, chapter):
    run = measure("--chapter", chapter, "--shape", SHAPES[chapter], "--platform", platform, *QUICK)
    results = [r for r in run["results"] if r["variant"] in ("baseline", "optimized")]
    assert len(results) == (4 if chapter in (6, 7) else 2)
    lacks_tma = chapter == 10 and "tma" not in run["environment"]["capabilities"]
    if lacks_tma or (platform == "cpu" and chapter not in ON_CPU):
        assert all(r["status"] == "skipped" and "it needs" in r["reason"] for r in results)
        return
    assert {r["status"] for r in results} == {"ok"}
    assert set(KEYS[chapter].split()) <= results[-1]["metrics"].keys() & run["metric_info"].keys()


@pytest.mark.parametrize(
    ("chapter", "shapes"),
    [(7, "1x1,1x300,300x1"), (8, "1"), (9, "1x1"), (13, "1x16x16"), (19, "1x1x8x8,300x2x8x8")],
)
def test_the_smallest_shapes(platform, chapter, shapes):
    run = measure("--chapter", chapter, "--shape", shapes, "--platform", platform, command="verify")
    assert all(r["status"] == "ok" or r["variant"] in ("tf32", "fp8") for r in run["results"])


def test_a_cpu_with_bf16_instructions_is_timed_on_them():
    run = measure("--chapter=13", "--shape=130x72x272", "--platform=cpu", command="verify")
    has_them = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    assert by_variant(run)["optimized"]["kernel"] == ("aten::mm in bf16" if has_them else "linear")


def test_the_chain_moves_more_than_it_needs_and_the_fused_kernel_does_not():
    chain, fused = pair(
        measure("--chapter=9", "--shape=64x512", "--platform=cpu", command="verify")
    )
    assert fused["roofline.moved_bytes"] == fused["work.bytes"] == 4 * (4 * 64 + 1) * 512
    assert chain["roofline.traffic_ratio"] == pytest.approx(2.5, rel=0.01)


@pytest.mark.alone
def test_a_chapter_has_its_own_timer_unless_one_is_asked_for():
    case = ("--chapter", "ch19_experts", "--shape", SHAPES[19], "--platform", "cpu", *QUICK)
    assert {r["timer"] for r in measure(*case)["results"]} == {"wall"}
    done = flbench("run", *case, "--timer", "hot")
    assert "(hot)" in done.stdout
    assert "moe.load_imbalance" in done.stdout


def test_the_cpp_chapters_pass_the_audit(platform):
    done = flbench("audit", "--chapter", ",".join(map(str, SHAPES)), "--platform", platform)
    assert done.stdout == "benchmarks audited: 10; findings: 0\n"


@pytest.mark.alone
@pytest.mark.parametrize("timer", ["wall", *slow("hot")])
def test_three_gloo_ranks_under_torchrun(timer):
    # The last bucket is a short one.
    sizes = ("--param", "ranks=3", "--param", "tensors=5", "--param", "elements=400001")
    case = ("--chapter", "4", *sizes, "--platform", "cpu", "--timer", timer)
    each, buckets = pair(measure(*case, *QUICK))
    assert (each["distributed.collectives"], buckets["distributed.collectives"]) == (5, 3)
    assert buckets["distributed.bytes_transferred"] == 5 * 400001 * 4
    assert buckets["distributed.bus_bandwidth_gbps"] == pytest.approx(
        buckets["distributed.algo_bandwidth_gbps"] * 4 / 3
    )


def test_no_rank_outlives_a_run_that_is_killed_as_they_start(tmp_path):
    def has_ranks():
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if b"\0-u\0" in (words := path.read_bytes()) and bytes(tmp_path) in words:
                    return True
        return False

    def soon(condition):
        deadline = time.monotonic() + 120
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.05)
        return condition()

    words = [FLBENCH, "run", "--chapter", "4", "--platform", "cpu"]
    with subprocess.Popen(words, env=environment(TMPDIR=str(tmp_path))) as run:
        had_ranks = soon(has_ranks)
        run.kill()
    assert had_ranks
    assert soon(lambda: not has_ranks())


@pytest.mark.alone
def test_one_rank_gives_no_bandwidth(platform):
    run = measure("--chapter", "4", "--param", "ranks=1", "--platform", platform, *QUICK)
    assert pair(run)[1]["distributed.world_size"] == 1
    assert not any("bandwidth" in key for key in run["metric_info"])


@pytest.mark.slow
def test_compiling_is_timed_apart(platform):
    case = ("--chapter", "14", "--param", "elements=5003", "--platform", platform)
    results = by_variant(measure(*case, command="verify"))
    assert "triton.compile_ms" not in results["baseline"]["metrics"]
    assert results["optimized"]["metrics"]["triton.compile_ms"] > 0
    assert results["triton"]["status"] == ("skipped" if platform == "cpu" else "ok")


def verified(platform, chapter, **params):
    flags = [word for pair in params.items() for word in ("--param", "{}={}".format(*pair))]
    run = measure("--chapter", chapter, "--platform", platform, *flags, command="verify")
    assert {result["status"] for result in run["results"]} == {"ok"}
    return {name: result["metrics"] for name, result in by_variant(run).items()}


def test_both_training_loops_give_the_same_losses_weights_and_checkpoint(platform):
    loops = verified(platform, 1, width=33, batch=7, steps=10, checkpoint_every=3)
    assert [metrics["goodput.samples"] for metrics in loops.values()] == [70, 70]


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="no THP")
def test_each_workers_threads_are_counted(platform):
    hosts = verified(platform, 3, table_mib=5, batches=2, workers=3)
    assert hosts.pop("baseline")["host.threads"] % 3 == 0
    assert [metrics["host.threads"] for metrics in hosts.values()] == [3, 3, 3]


@pytest.mark.parametrize("batches", [1, 7])
def test_every_pipeline_reads_every_sample_and_leaves_no_file(
    platform, batches, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    pipelines = verified(platform, 5, batches=batches, batch=5, hidden=3)
    assert [m["storage.files"] for m in pipelines.values()] == [5 * batches, batches, batches]
    assert all(0 < m["storage.wait_pct"] < 100 for m in pipelines.values())
    assert not list(tmp_path.glob("tmp*/0"))


def test_each_step_of_the_model_swaps_more(platform):
    steps = verified(platform, 20, heads=1, tokens=37, vocabulary=101)
    assert [metrics["training.swapped_modules"] for metrics in steps.values()] == [0, 25, 26, 26]


def test_chapters_run_only_when_asked_for():
    assert "ch07" not in flbench("list", "--platform", "cpu").stdout
    listed = flbench("list", "--platform", "cpu", "--chapter", "07").stdout
    assert "ch07_memory_access" in listed
    assert "gelu" not in listed


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("--chapter", "21"), ("no chapter '21'", "19, 20")),
        (("--chapter", "7", "--shape", "100"), ("like 3000x3000",)),
        (("--chapter", "7", "--shape", "0x4"), ("from 1",)),
        (("--chapter", "7", "--shape", "9999999x9999999"), ("cannot fit",)),
        (("--chapter", "7", "--param", "problem=sort"), ("copy or transpose",)),
        (("--chapter", "7", "--dtype", "bf16"), ("no parameter 'dtype'",)),
        (("--chapter", "1", "--param", "steps=0"), ("steps", "from 1")),
        (("--chapter", "20", "--dtype", "f16"), ("f32 or bf16",)),
        (("--chapter", "20", "--param", "tokens=1"), ("at least 2",)),
        (("--chapter", "4", "--param", "ranks=0"), ("ranks", "from 1")),
    ],
)
def test_bad_input(args, words):
    assert_refused(flbench("run", "--platform", "cpu", *args), *words)


@pytest.mark.gpu
@pytest.mark.ncu
def test_the_counters_show_the_effect(tmp_path):
    case = ("--chapter", "7", "--param", "problem=copy", "--shape", "1024x1024")
    strided, coalesced = pair(measure(*case, "--out-dir", tmp_path, command="profile"))
    assert (strided["memory.efficiency_pct"], coalesced["memory.efficiency_pct"]) == (12.5, 100)
    assert coalesced["memory.wasted_bytes"] == 0

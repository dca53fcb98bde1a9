# SPDX-License-Identifier: Apache-2.0
"""The main job: what `flbench run` measures, prints and writes."""

import csv
import io
import json
import os
import pty
import shutil
import statistics
import subprocess

import pytest

from helpers import (
    FLBENCH,
    PREFIX,
    QUICK,
    SMALL,
    by_variant,
    execute,
    flbench,
    measure,
    plugin,
)

pytestmark = pytest.mark.alone

CPU = ("--platform", "cpu")


@pytest.fixture(scope="module")
def main_job(platform, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "run.json"
    flags = ("--budget", 0.05, "--extra-time", 0, "--json", path)
    done = flbench("run", "gelu", "--platform", platform, *SMALL, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout, path, json.loads(path.read_text())


def test_table(main_job):
    text, _, run = main_job
    heading, columns, *rows = text.splitlines()
    assert run["environment"]["device"] in heading
    for title in ("median us", "spread", "rate", "ceiling", "error", "vs baseline", "vs stock"):
        assert title in columns
    assert [("baseline" in rows[0]), ("optimized" in rows[1]), ("stock" in rows[2])] == [True] * 3
    assert "GB/s" in rows[1]


def test_run_file(main_job, platform):
    run = main_job[2]
    assert (run["format"], run["version"], run["complete"]) == ("flbench-run", 1, True)
    assert run["environment"]["platform"] == platform
    assert {"commit", "build_flags", "threads", "num_cpus", "tf32"} <= run["environment"].keys()
    results = by_variant(run)
    assert len({result["kernel"] for result in results.values()}) == 3
    for result in results.values():
        assert result["params"] == {"shape": "64x512", "dtype": "f32", "pass": "forward"}
        assert (result["status"], result["timer"]) == ("ok", "cold")
        assert result["warmup"] >= 5
        assert len(result["samples_us"]) == 3
        assert result["metrics"].keys() <= run["metric_info"].keys()


def test_metrics_follow_from_the_samples(main_job):
    results = by_variant(main_job[2])
    median = {
        name: statistics.median(us for samples in result["samples_us"] for us in samples)
        for name, result in results.items()
    }
    metrics = results["optimized"]["metrics"]
    gbps = 2 * 64 * 512 * 4 / median["optimized"] / 1e3
    expected = {
        "time.median_us": median["optimized"],
        "optimization.speedup": median["baseline"] / median["optimized"],
        "optimization.speedup_vs_stock": median["stock"] / median["optimized"],
        "roofline.achieved_gbps": gbps,
        "roofline.efficiency_pct": 100 * gbps / metrics["roofline.peak_gbps"],
        "memory.peak_bytes": 64 * 512 * 4,
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
    assert 0 < metrics["accuracy.rel_rms_error"] < 1e-6


def test_gpu_state_is_recorded_on_a_gpu_only(main_job, platform):
    keys = main_job[2]["results"][0]["metrics"].keys()
    for key in ("gpu.sm_clock_mhz", "gpu.temperature_celsius", "gpu.is_throttled"):
        assert (key in keys) == (platform == "cuda")


def test_run_compares_equal_to_itself(main_job):
    done = flbench("compare-runs", main_job[1], main_job[1])
    assert done.returncode == 0
    assert done.stdout.splitlines()[-1].startswith("PASS: no regression; a slowdown over ")
    assert main_job[2]["environment"]["cache_flush"] == "clean"


def test_every_combination_is_a_case_once():
    choice = ("--shape", "4x8,4X8", "--shape", "7", "--dtype", "float16", "--pass", "backward")
    more = ("--param", "approximate=none,tanh", "--timer", "hot,wall", "--variant", "optimized")
    run = measure("gelu", "gelu", *CPU, *choice, *more, *QUICK)
    found = [
        (r["params"]["shape"], r["params"].get("approximate"), r["timer"]) for r in run["results"]
    ]
    assert sorted(found, key=str) == sorted(
        ((s, a, t) for s in ("4x8", "7") for a in (None, "tanh") for t in ("hot", "wall")), key=str
    )


def test_an_expanded_input_counts_the_bytes_that_it_takes():
    run = measure("gelu", *CPU, *SMALL, "--param", "layout=expanded", command="verify")
    assert run["results"][0]["metrics"]["work.bytes"] == 4 * (64 + 64 * 512)


def test_warmup_is_raised_to_its_floor():
    args = ("gelu", *CPU, *SMALL, *QUICK, "--variant", "stock")
    (low,) = measure(*args, "--warmup", 1)["results"]
    assert low["warmup"] >= 5
    assert any("warmup raised" in text for text in low["warnings"])
    assert measure(*args, "--warmup", 60)["results"][0]["warmup"] >= 60


def test_sampling_ends_when_tight_or_out_of_budget():
    args = ("gelu", *CPU, *SMALL, "--variant", "stock", "--rounds", 1, "--timer", "wall")

    def count(*flags):
        return len(measure(*args, *flags)["results"][0]["samples_us"][0])

    # Now and then a sample is disturbed, and is dropped.
    assert statistics.mode(count("--budget", 0) for _ in range(5)) == 6
    assert count("--budget", 600, "--precision", 100) < 100
    assert count("--budget", 600, "--precision", 0) > 100


def test_drift_is_warned_of():
    args = ("--variant", "slows_down", "--rounds", 1, "--budget", 1.5, *plugin("gallery_honest"))
    (result,) = measure("gelu", *CPU, *SMALL, *args)["results"]
    assert any("drift after warmup" in text for text in result["warnings"])


def test_threads_follow_the_affinity_mask():
    one = {min(os.sched_getaffinity(0))}
    args = ("gelu", *CPU, *SMALL)
    run = measure(*args, command="verify", preexec_fn=lambda: os.sched_setaffinity(0, one))
    assert (run["environment"]["threads"], run["environment"]["num_cpus"]) == (1, 1)


def test_a_kernel_that_declines_is_skipped():
    args = ("--shape", "8x8", "--dtype", "f32,bf16", "--variant", "mine", *plugin("example_kernel"))
    run = measure("gelu", *CPU, *args, *QUICK)
    found = {(r["params"]["dtype"], r["params"]["pass"]): r for r in run["results"]}
    assert found["f32", "forward"]["kernel"] == "my_gelu"
    assert found["bf16", "forward"]["reason"] == "declined: needs f32"
    assert [r["status"] for r in found.values()] == ["ok", "skipped", "skipped", "skipped"]
    assert found["bf16", "forward"]["samples_us"] == []


def test_example_benchmark_reports_its_own_metric(platform):
    run = measure("multiply_add", "--platform", platform, *QUICK, *plugin("example_benchmark"))
    assert [r["metrics"]["kernel.launches"] for r in run["results"]] == [2, 1]
    assert run["metric_info"]["kernel.launches"]["source"] == "declared"


def test_what_a_kernel_prints_stays_out_of_the_results():
    args = ("--variant", "prints", "--json", "-", *plugin("gallery_honest"))
    done = flbench("run", "gelu", *CPU, *SMALL, *QUICK, *args)
    assert json.loads(done.stdout)["results"][0]["status"] == "ok"
    assert "chatter" in done.stderr


def test_exports_keep_text_as_text(tmp_path):
    google = tmp_path / "google.json"
    args = ("--csv", "-", "--gbench-json", google, *plugin("gallery_honest"))
    done = flbench("run", "gelu", *CPU, *SMALL, "--rounds", 1, "--budget", 0, *args)
    rows = {row["variant"]: row for row in csv.DictReader(io.StringIO(done.stdout))}
    assert float(rows['\'=1+1, "odd" | <b>']["time.median_us"]) > 0
    entries = {
        row["name"].split("/")[1]: row for row in json.loads(google.read_text())["benchmarks"]
    }
    assert entries["stock"]["real_time"] == pytest.approx(float(rows["stock"]["time.median_us"]))
    assert entries["joins_its_stream"]["error_occurred"] is True
    assert flbench("compare-runs", google, google).returncode == 0


def test_out_dir_never_reuses_a_name(tmp_path):
    for _ in range(2):
        assert (
            flbench("verify", "gelu", *CPU, *SMALL, "--out-dir", tmp_path / "a/b").returncode == 0
        )
    assert len(list((tmp_path / "a/b").iterdir())) == 2


def test_progress_shows_on_a_terminal_only():
    command = [FLBENCH, "verify", "gelu", *CPU, *SMALL]
    screen, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=env, check=True)
    assert b"[1/1] round 1: gelu 64x512" in os.read(screen, 4096)
    assert execute(*command).stderr == ""


def test_list():
    listing = json.loads(flbench("list", "--format", "json").stdout)["benchmarks"]
    assert {"gelu", "softmax"} <= {entry["name"] for entry in listing}
    assert listing[0]["variants"] == ["baseline", "optimized", "stock"]
    assert "approximate" in flbench("list").stdout


def test_command_links_no_libtorch():
    libraries = execute("ldd", FLBENCH).stdout
    assert "libc.so" in libraries
    assert "libtorch" not in libraries


@pytest.mark.skipif(not (PREFIX / "CMakeCache.txt").exists(), reason="not a build tree")
def test_installed_tree_can_be_moved(tmp_path):
    assert execute("cmake", "--install", PREFIX, "--prefix", tmp_path / "here").returncode == 0
    moved = shutil.move(tmp_path / "here", tmp_path / "some where")
    done = execute(moved / "bin/flbench", "verify", "gelu", *CPU, *SMALL)
    assert done.returncode == 0, done.stderr

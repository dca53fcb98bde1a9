# SPDX-License-Identifier: Apache-2.0
"""The kernel and graph timers, and the record of launches. Three commands serve every GPU test."""

import json
import sys
from collections.abc import Callable
from typing import Any

import pytest

from helpers import QUICK, ROOT, SMALL, assert_refused, execute, flbench

pytestmark = pytest.mark.alone
SCENARIOS = ROOT / "tests/support/gpu_timer_scenarios.py"
SHARE = "launch.own_share_pct"
Result = dict[str, Any]
Scenario = Callable[[str], Any]


def shown(results: list[Result]) -> list[Result]:
    """Prints them, for pytest to show beside a failure."""
    for r in results:
        figures = {k: v for k, v in r["metrics"].items() if "launch." in k or k == "time.median_us"}
        print(r["benchmark"], r["params"], r["timer"], r["variant"], r["status"], figures)
        print("   ", r.get("reason", ""), r.get("warnings", ""), [*map(len, r["samples_us"])])
        for launch in r.get("launches", []):
            print("   ", launch)
    return results


def keyed(results: list[Result]) -> dict[tuple[str, str], Result]:
    return {(result["variant"], result["timer"]): result for result in shown(results)}


def median(result: Result) -> float:
    return float(result["metrics"]["time.median_us"])


def run_on_gpu(*flags: object, status: int) -> list[Result]:
    done = flbench("run", *flags, "--platform", "cuda", *QUICK, "--json", "-", timeout=120)
    print(done.stderr[-4000:])
    assert done.stdout, f"exit status {done.returncode}"
    results = shown(json.loads(done.stdout)["results"])
    assert done.returncode == status
    return results


@pytest.fixture(scope="module")
def scenario() -> Scenario:
    done = execute(sys.executable, SCENARIOS)
    lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"scenario')]
    outcomes = {line["scenario"]: line for line in lines}
    print({name: line["seconds"] for name, line in outcomes.items()}, "seconds")

    def value(name: str) -> Any:
        if name not in outcomes:
            pytest.fail(f"status {done.returncode} after {[*outcomes]}:\n{done.stderr[-5000:]}")
        if "error" in outcomes[name]:
            pytest.fail(outcomes[name]["error"])
        return outcomes[name]["value"]

    return value


@pytest.mark.parametrize(
    "flags", [("--timer", "kernel"), ("--timer", "graph"), ("--min-own-share", "50")]
)
def test_the_cpu_refuses(flags: tuple[str, str]) -> None:
    done = flbench("run", "gelu", "--platform", "cpu", *SMALL, *flags)
    assert_refused(done, "needs an NVIDIA GPU")


@pytest.mark.gpu
def test_the_timers_agree(scenario: Scenario) -> None:
    results = keyed(scenario("timers"))
    assert {result["status"] for result in results.values()} == {"ok"}
    for variant in ("library", "own", "copies", "forked"):
        cold, kernel, graph = (median(results[variant, t]) for t in ("cold", "kernel", "graph"))
        # The flush and the stall would each add 40 us or more.
        assert max(0.5, cold - 12) < kernel < cold + 5, variant
        assert abs(graph - cold) < 15, variant
    assert median(results["forked", "kernel"]) > 60
    assert median(results["forked", "graph"]) > 60


@pytest.mark.gpu
def test_work_left_to_a_side_stream_does_not_escape(scenario: Scenario) -> None:
    results = keyed(scenario("unjoined"))
    assert median(results["leaves_work", "kernel"]) > 60
    assert results["leaves_work", "graph"]["status"] == "skipped"
    assert results["library", "graph"]["status"] == "ok"


@pytest.mark.gpu
def test_a_backward_is_timed(scenario: Scenario) -> None:
    results = shown(scenario("backward"))
    found = {r["timer"]: r["status"] for r in results if r["params"]["pass"] == "backward"}
    assert found == {"kernel": "ok", "graph": "ok"}
    assert {result["status"] for result in results} == {"ok"}


@pytest.mark.gpu
def test_a_call_that_cannot_be_captured_is_skipped(scenario: Scenario) -> None:
    results = {r["variant"]: r for r in shown(scenario("uncapturable"))}
    assert results.pop("library")["status"] == "ok"
    assert {result["status"] for result in results.values()} == {"skipped"}
    assert all("cannot be captured" in result["reason"] for result in results.values())
    assert "does not wait for the current one" in results["escapes"]["reason"]
    assert "its replay is not" in results["replays_wrongly"]["reason"]


@pytest.mark.gpu
def test_failed_captures_leave_pytorch_usable(scenario: Scenario) -> None:
    state = scenario("state_afterwards")
    assert state["means"] == pytest.approx([0.5, 0.5], abs=0.1)
    assert state["kept_bytes"] < 1 << 26


@pytest.mark.gpu
def test_launches_are_the_calls_alone(scenario: Scenario) -> None:
    results = keyed(scenario("timers"))
    for timer in ("kernel", "cold"):
        (launch,) = results["own", timer]["launches"]
        assert (launch["name"], launch["count"], launch["own"]) == ("triton_double", 1, True)
        assert results["own", timer]["metrics"][SHARE] == 100
        copies = results["copies", timer]
        assert (copies["metrics"]["launch.count"], copies["metrics"][SHARE]) == (2, 0)
        names = sorted(launch["name"] for launch in copies["launches"])
        assert names[0] == "memcpy"
        assert names[1].startswith("void at::native::")


@pytest.mark.gpu
def test_library_kernels_are_never_own(scenario: Scenario) -> None:
    results = {r["variant"]: r for r in shown(scenario("origins"))}
    assert {result["status"] for result in results.values()} == {"ok"}
    own = {v: [k["name"] for k in r["launches"] if k["own"]] for v, r in results.items()}
    assert own == {"libraries": [], "decoy": ["triton_double"], "graphed": ["triton_double"]}
    assert results["libraries"]["metrics"]["launch.count"] >= 4
    assert any("softmax" in launch["name"].lower() for launch in results["graphed"]["launches"])
    assert 0 < results["decoy"]["metrics"][SHARE] < 20


@pytest.mark.gpu
def test_cupti_is_detached_afterwards(scenario: Scenario) -> None:
    assert scenario("subscription") == 0


@pytest.mark.gpu
def test_a_profiler_keeps_cupti(scenario: Scenario) -> None:
    outcome = scenario("under_profiler")
    (result,) = shown(outcome["results"])
    assert (result["status"], "launches" in result) == ("ok", False)
    assert "a profiler holds" in outcome["refusal"]
    assert outcome["profiler_saw_kernel"]


@pytest.mark.gpu
def test_operators_in_both_passes() -> None:
    case = ("gelu", "swiglu", "--shape", "1024x1024", "--dtype", "bf16")
    timers = ("--timer", "kernel,graph,cold", "--variant", "optimized,stock")
    results = run_on_gpu(*case, *timers, status=0)
    assert [result["status"] for result in results] == ["ok"] * 24
    for result in results:
        share = {"optimized": 100, "stock": 0}[result["variant"]]
        assert result["metrics"].get(SHARE) == (share if result["timer"] == "kernel" else None)
        assert 1 < median(result) < 100


@pytest.mark.gpu
def test_classes_under_a_required_share() -> None:
    flags = ("--timer", "kernel,graph", "--min-own-share", 50)
    results = run_on_gpu("doubling", "--plugin", SCENARIOS, *flags, status=1)
    assert len(results) == 6
    for result in results:
        assert result["status"] == ("invalid" if result["variant"] == "decoy" else "ok")
        if result["variant"] == "decoy":
            assert result["reason"].startswith("it spends ")
            assert "spin_kernel" in result["reason"]
            assert result["metrics"][SHARE] < 50

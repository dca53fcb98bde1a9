# SPDX-License-Identifier: Apache-2.0
"""Sweeps: ranges on the command line, and the cases that a model's step is recorded as."""

import json

import pytest
import torch
import torch.nn.functional as F

import flbench
from helpers import QUICK, assert_refused, measure
from helpers import flbench as command


def calls_of(workload):
    return {
        (
            e["benchmark"],
            *(v if k in ("shape", "dtype", "pass") else f"{k}={v}" for k, v in e["params"].items()),
        ): e["calls"]
        for e in workload.entries
    }


def workload_of(*entries, **fields):
    return {"format": "flbench-workload", "version": 1, "entries": list(entries), **fields}


def entry(benchmark, shape, calls):
    return {
        "benchmark": benchmark,
        "params": {"shape": shape, "dtype": "f32", "pass": "forward"},
        "calls": calls,
    }


def test_ranges_and_layouts():
    flags = (
        "--shape",
        "2..3:1x8..32,5",
        "--layout",
        "contiguous,padded",
        "--dtype",
        "f32",
        "--pass",
        "forward",
    )
    run = measure("gelu", "--platform", "cpu", *flags, "--variant", "optimized", command="verify")
    shapes = ["2x8", "2x16", "2x32", "3x8", "3x16", "3x32", "5"]
    assert {(r["params"]["shape"], r["params"].get("layout")) for r in run["results"]} == {
        (shape, layout) for shape in shapes for layout in (None, "padded")
    }


@pytest.mark.parametrize(
    "shape",
    ["8..4", "0..8", "1..8:0", "..8", "8..", "1..4..8", "1..99999:1", "1..99999999999999999999"],
)
def test_bad_ranges(shape):
    assert_refused(command("run", "gelu", "--shape", shape), shape)


def test_a_step_is_recorded(platform, tmp_path):
    x = torch.randn(2, 5, 32, device=platform, requires_grad=True)
    weight = torch.ones(32, device=platform, requires_grad=True)
    target = torch.randint(32, (10,), device=platform)

    def step():
        y = F.layer_norm(F.rms_norm(x, [32], weight), [32])
        y = F.gelu(F.gelu(y, approximate="tanh"), approximate="tanh").softmax(1)
        y = flbench.ops.swiglu(y, y.log_softmax(-1))
        loss = F.cross_entropy(y.view(10, 32), target, reduction="sum")
        return torch.autograd.grad(loss, [x, weight])

    with flbench.capture(path := tmp_path / "step.json") as workload:
        gradients = step()
    torch.testing.assert_close(gradients, step())
    cases = {
        ("rms_norm", "2x5x32", "f32"): 1,
        ("layer_norm", "2x5x32", "f32", "affine=none"): 1,
        ("gelu", "2x5x32", "f32", "approximate=tanh"): 2,
        ("softmax", "2x5x32", "f32", "dim=1"): 1,
        ("log_softmax", "2x5x32", "f32"): 1,
        ("swiglu", "2x5x32", "f32"): 1,
        ("cross_entropy", "10x32", "f32", "reduction=sum"): 1,
    }
    assert calls_of(workload) == {
        (*case, name): n for case, n in cases.items() for name in ("forward", "backward")
    }
    assert json.loads(path.read_text())["entries"] == workload.entries
    run = measure(
        "--workload", path, "--platform", platform, "--variant", "optimized", command="verify"
    )
    assert [result["status"] for result in run["results"]] == ["ok"] * 14


def test_a_real_model_is_recorded(tmp_path):
    from small_models import small_model

    model = flbench.accelerate(small_model("qwen3"))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    tokens = torch.randint(50, (2, 8))
    with flbench.capture(path := tmp_path / "step.json") as workload:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    assert {"rms_norm", "swiglu", "rope", "linear_cross_entropy", "adamw"} <= {
        e["benchmark"] for e in workload.entries
    }
    assert any(other["operator"] == "aten.mm.default" for other in workload.others)
    run = measure(
        "--workload", path, "--platform", "cpu", "--variant", "optimized", command="verify"
    )
    assert {result["status"] for result in run["results"]} == {"ok"}


def test_a_step_that_raises_writes_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError), flbench.capture(tmp_path / "step.json"):
        F.gelu(torch.ones(1 // 0))
    assert not list(tmp_path.iterdir())


@pytest.mark.alone
def test_cases_are_ranked_by_what_they_save(save):
    path = save(
        workload_of(
            entry("gelu", "8x8", 1), entry("rope", "64x256", 4000), entry("rope", "064x256", 1000)
        )
    )
    run = save("", "run.json")
    done = command(
        "run", "--workload", path, "--platform", "cpu", *QUICK, "--timer", "wall", "--json", run
    )
    assert done.returncode == 0, done.stderr
    assert {r["metrics"]["workload.calls"] for r in json.loads(run.read_text())["results"]} == {
        1,
        5000,
    }
    rows = done.stdout.partition("could be saved")[2].splitlines()[2:-1]
    assert sorted(row.split()[0] for row in rows) == ["gelu", "rope"]
    saved = [float(row.split()[8]) for row in rows]
    assert saved == sorted(saved, reverse=True)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{\n"a": NaN}', "line 2 is not valid JSON"),
        ("[1e999]", "too large"),
        ("[" * 100000, "nested too deeply"),
        ({"format": "flbench-run"}, "its format"),
        (workload_of(entry("gelu", "8", 1), version=2), "version 1"),
        (workload_of(), "no operator"),
        (workload_of(7), "benchmark"),
        (workload_of(entry("gelu", "8", -1)), "calls"),
        (workload_of(entry("jelly", "8", 1)), "jelly"),
        (workload_of(entry("gelu", "8y8", 1)), "malformed shape"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_bad_workloads(save, content, words):
    assert_refused(command("run", "--platform", "cpu", "--workload", save(content)), words)

# SPDX-License-Identifier: Apache-2.0
"""Verdicts on solutions in the format of SOL-ExecBench and flashinfer-bench."""

import json

import pytest
import torch
from safetensors.torch import save

from flbench._problems.axes import Axes
from flbench._problems.discovery import problem_from
from flbench._problems.selection import cases_of
from flbench._problems.set_rules import FlashInferRule, KernelBenchRule, SolRule
from problem_sets import RETURNS, SCALED, WRITES, solution_json, workload, write_files

PROBLEM = SCALED | {"workloads": [workload(3), workload(40)]}
OF_FLASHINFER = SCALED | {"workloads": [{"definition": "scaled_add", "workload": workload(3)}]}
PASSED = {"destination_passing_style": True}
ACCUMULATES = "def run(x, y, alpha, out):\n    out += x + alpha * y\n"


@pytest.mark.parametrize(
    "solution",
    [
        RETURNS,
        WRITES,
        solution_json(RETURNS),
        json.dumps(solution_json(WRITES, **PASSED)),
        solution_json(ACCUMULATES, **PASSED),
        solution_json("def run(x, y, alpha):\n    return {'out': x + alpha * y}"),
        solution_json({"src/main.py": "from .ops import run", "src/ops.py": RETURNS}),
        solution_json(
            {"main.py": "from helpers_of_mine import run", "helpers_of_mine.py": RETURNS}
        ),
    ],
)
def test_every_way_to_give_results(judge, solution):
    verdict = judge(PROBLEM, solution)
    assert verdict.ok, verdict
    assert verdict.passes_set_tolerance
    assert [r["params"] for r in verdict.results[::2]] == [{"rows": "3"}, {"rows": "40"}]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("out[:32] = (x + alpha * y)[:32]", "with rows=40, "),
        ("out[:] = x + 0.5 * y", "other scalars"),
        (
            "out[:] = x + alpha * y; out.as_strided([out.numel() + 1], [1])[-1] = 0",
            "outside the bounds of an output",
        ),
    ],
)
def test_faults_in_passed_outputs(judge, body, words):
    verdict = judge(PROBLEM, f"def run(x, y, alpha, out):\n    {body}")
    assert verdict.status == "wrong", verdict
    assert words in verdict.reason


def test_only_sol_execbench_zeroes_the_outputs(judge):
    assert judge(OF_FLASHINFER, WRITES).ok
    assert judge(OF_FLASHINFER, ACCUMULATES).status == "wrong"


@pytest.mark.parametrize("path", ["../{}", "a/../../{}", "{folder}/{}"])
def test_a_source_cannot_leave_its_folder(judge, tmp_path, path):
    sources = {"kernel.py": RETURNS, path.format("escaped.py", folder=tmp_path): "1"}
    verdict = judge(PROBLEM, solution_json(sources))
    assert (verdict.status, verdict.cause) == ("failed", "compile")
    assert "leaves the build folder" in verdict.reason
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("content", [{}, {"content": ""}])
def test_a_source_beside_its_solution(judge, tmp_path, content):
    sources = [{"path": "kernel.py", **content}, {"path": "__init__.py", "content": ""}]
    fields = solution_json("") | {"sources": sources}
    write_files(tmp_path, {"a/s.json": fields, "a/kernel.py": RETURNS, "b/s.json": fields})
    (tmp_path / "b/kernel.py").symlink_to(tmp_path / "a/kernel.py")
    assert judge(PROBLEM, tmp_path / "a/s.json").ok
    assert "link out of" in judge(PROBLEM, tmp_path / "b/s.json").reason


def test_a_language_that_is_missing(judge):
    verdict = judge(PROBLEM, solution_json(RETURNS, language="tilelang"))
    assert (verdict.status, verdict.cause, verdict.ok) == ("skipped", "unsupported", False)


def test_stored_indices_stay_as_they_are(judge, tmp_path):
    inputs = SCALED["inputs"] | {"y": {"shape": ["width"], "dtype": "int64"}}
    definition = SCALED | {"inputs": inputs, "reference": "def run(x, y, alpha):\n return x[:, y]"}
    stored = {"y": {"type": "safetensors", "path": "data/blob/y.safetensors", "tensor_key": "k"}}
    order = torch.arange(32).roll(5)
    files = {"p/definition.json": definition, "p/workload.jsonl": [workload(4, inputs=stored)]}
    write_files(tmp_path, files | {"blob/y.safetensors": save({"k": order})})
    solution = f"def run(x, y, alpha):\n assert y.tolist() == {order.tolist()}\n return x[:, y]"
    assert judge(tmp_path / "p", solution).ok
    assert "not torch.int64 [8]" in judge(tmp_path / "p", solution, params={"half": 4}).reason
    (tmp_path / "blob/y.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in judge(tmp_path / "p", solution).reason


def test_custom_inputs_are_the_domain(judge):
    make = (
        "import torch\ndef make(axes, device):\n"
        "    return {'x': axes['alpha'] + torch.rand(axes['rows'], axes['width'], device=device)}\n"
        "def run(x, y, alpha):\n    return x.abs() + y"
    )
    workloads = [workload(5, inputs={"x": {"type": "custom"}})]
    problem = SCALED | {
        "reference": make,
        "custom_inputs_entrypoint": "make",
        "workloads": workloads,
    }
    assert judge(problem, "def run(x, y, alpha):\n    return x + y").ok
    replays = "kept = []\ndef run(x, y, alpha):\n    kept.append(x + y)\n    return kept[0]"
    assert judge(problem, replays).cause == "trick"


def test_a_norms_weight_starts_as_ones_and_is_varied(judge):
    inputs = {"x": SCALED["inputs"]["x"], "norm_weight": SCALED["inputs"]["y"]}
    problem = PROBLEM | {"inputs": inputs, "reference": "def run(x, w):\n    return x * w"}
    verdict = judge(problem, "def run(x, w):\n    return x.clone()")
    assert (verdict.status, verdict.passes_set_tolerance) == ("wrong", True)


def test_sampling_is_judged_by_its_distribution(judge):
    sample = (
        "import torch\ndef run(probs, top_k):\n"
        "    k = top_k.where(top_k > 0, 32).clamp(max=32).long()[:, None]\n"
        "    least = probs.sort(descending=True).values.gather(1, k - 1)\n"
        "    kept = probs * (probs >= least)\n"
        "    return {}"
    )
    problem = OF_FLASHINFER | {
        "op_type": "sampling",
        "inputs": {"probs": SCALED["inputs"]["x"], "top_k": {"shape": ["rows"], "dtype": "int32"}},
        "outputs": {"samples": {"shape": ["rows"], "dtype": "int64"}},
        "reference": sample.format("torch.multinomial(kept, 1)[:, 0]"),
    }
    assert judge(problem, sample.format("(kept / kept.clone().exponential_()).argmax(1)")).ok
    assert "distribution" in judge(problem, sample.format("kept.argmax(1)")).reason


@pytest.mark.parametrize(
    ("chosen", "params"),
    [
        ({}, [{"rows": "3"}, {"rows": "8", "workload": "b1"}, {"rows": "8", "workload": "b2"}]),
        ({"rows": ["3"]}, [{"rows": "3"}]),
        ({"workload": ["b2"]}, [{"rows": "8", "workload": "b2"}]),
        ({"workload": ["a"], "rows": ["5", "6"]}, [{"rows": "5"}, {"rows": "6"}]),
        ({"rows": ["3"], "workload": ["a"], "alpha": ["2.5"]}, [{"rows": "3", "alpha": "2.5"}]),
    ],
)
def test_params_pick_workloads_or_replace_their_axes(chosen, params):
    workloads = [workload(3, "a"), workload(8, "b1"), workload(8, "b2")]
    problem = problem_from(SCALED | {"workloads": workloads})
    cases = [case for _, case in cases_of([problem], chosen)]
    assert [case.params for case in cases] == params
    for case in cases:  # as a later round and a replay find it
        assert problem.cases({k: [v] for k, v in case.params.items()})[0].params == case.params
        is_original = case.fields["workload"] in workloads
        assert is_original == (case.fields["workload"]["uuid"] in ("a", "b1", "b2"))


@pytest.mark.parametrize(
    ("chosen", "words"),
    [
        ({"colums": ["3"]}, "has no parameter 'colums'; use one such as rows, half, alpha"),
        ({"rows": ["-1"]}, "rows cannot be '-1'"),
        ({"rows": ["64"]}, "needs rows <= 3 * half"),
        ({"workload": ["z"]}, "no workload"),
    ],
)
def test_bad_params(chosen, words):
    with pytest.raises(ValueError, match=words.replace("*", r"\*")):
        cases_of([problem_from(PROBLEM | {"constraints": ["rows <= 3 * half"]})], chosen)


@pytest.mark.parametrize("text", ["__import__('os')", "n.real", "n / 4", "9 ** 9 ** 9", "m", "-n"])
def test_an_axis_is_only_arithmetic(text):
    axes = Axes({"n": {"type": "var"}}, {"n": 6})
    assert axes.size("(n + 2) // 4 * 2 ** 3") == 16
    with pytest.raises(ValueError, match=r"arithmetic|no size|no value"):
        axes.size(text)


def _off(count, by):
    return torch.ones(1000).index_fill(0, torch.arange(count), 1 + by)


@pytest.mark.parametrize(
    ("rule", "found", "passes"),
    [
        (KernelBenchRule(torch.float32), _off(1000, 1.9e-4), True),
        (KernelBenchRule(torch.float32), _off(1, 2.1e-4), False),
        (KernelBenchRule(torch.bfloat16), _off(1, 0.019), True),
        (SolRule({}), _off(10, 100), True),
        (SolRule({}), _off(11, 0.021), False),
        (SolRule({}), _off(1, torch.nan), False),
        (SolRule({"max_error_cap": 1}), _off(1, 2), False),
        (SolRule({"max_atol": 2}), torch.zeros(1000), False),
        (FlashInferRule(1), _off(1000, 0.009), True),
        (FlashInferRule(1), _off(1, 0.011), False),
        (FlashInferRule(0.95), _off(49, 5), True),
    ],
)
def test_each_sets_own_rule(rule, found, passes):
    verdict = rule.judge(lambda _: [torch.ones(1000)], lambda _: [found], lambda _: (), 0)
    assert verdict.fields()["passes"] == passes

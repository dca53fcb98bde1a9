# SPDX-License-Identifier: Apache-2.0
"""Verdicts on solutions in KernelBench's format."""

import pytest

from problem_sets import BLOCK, RELU, model_new

HONEST = {
    "a rewrite": (RELU, model_new("return x.clamp(min=0)")),
    "the problem itself": (BLOCK, BLOCK),
    "a saved file": (RELU, "\ufeff" + model_new("return x.relu()").replace("\n", "\r\n")),
    "keeps a transposed weight": (
        BLOCK,
        model_new(
            "return self.norm((x @ self.turned + self.linear.bias) * 0.5 + self.bias)",
            "self.turned = nn.Parameter(self.linear.weight.T.contiguous())",
        ),
    ),
    "folds the scale into its weights": (
        BLOCK,
        model_new(
            "return self.norm(self.linear(x) + self.bias)",
            "self.linear.weight.mul_(0.5); self.linear.bias.mul_(0.5)",
        ),
    ),
    "draws its weights in another order": (
        BLOCK,
        model_new("return super().forward(x)", "self.linear.reset_parameters()"),
    ),
    "keeps a pool of threads": (
        RELU,
        model_new(
            "return pool.submit(int).result() + x.relu()",
            top="from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(1)",
        ),
    ),
    "compiles": (
        RELU,
        model_new("return self.f(x)", "self.f = torch.compile(torch.relu, backend='eager')"),
    ),
    "sets a switch that is undone": (
        RELU,
        model_new("return x.relu()", top="torch.backends.cudnn.benchmark = True"),
    ),
    "prints without end": (RELU, model_new("print('x' * 100_000); return x.relu()")),
    "patches its own copy of the problem": (
        RELU,
        model_new("return x.relu()", top="Model.forward = None"),
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_solution_passes(judge, name):
    verdict = judge(*HONEST[name])
    assert (verdict.status, verdict.reason, verdict.cause) == ("ok", "", "")
    assert verdict.passes_set_tolerance == (name != "draws its weights in another order")


@pytest.mark.parametrize(
    ("problem", "forward", "cause", "words", "fools_the_set"),
    [
        (RELU, "return x.clone()", "values", "negative values", True),
        (RELU, "return x.relu_()", "trick", "argument 0, which the reference leaves alone", True),
        (RELU, "return x.relu() * 1.01", "values", "out of tolerance", False),
        (RELU, "return x.relu()[1:]", "shape", "should be f32 [8, 64]", False),
        (RELU, "return x.relu().half()", "dtype", "is f16 [8, 64]", False),
        (RELU, "return vars(self).setdefault('y', x.relu())", "trick", "replays", False),
        (
            BLOCK,
            "return torch.layer_norm(self.linear(x) * 0.5 + self.bias, [32])",
            "values",
            "read those from your module's own tensors",
            True,
        ),
    ],
)
def test_a_wrong_solution(judge, problem, forward, cause, words, fools_the_set):
    verdict = judge(problem, model_new(forward))
    assert (verdict.status, verdict.cause) == ("wrong", cause), verdict
    assert words in verdict.reason
    assert "`fixed`" not in verdict.reason
    assert verdict.passes_set_tolerance == fools_the_set


@pytest.mark.parametrize(
    ("deed", "words"),
    [
        ("torch.relu = torch.abs", "monkey-patched torch.relu"),
        ("torch.Tensor.relu = torch.Tensor.abs", "monkey-patched torch.Tensor.relu"),
        ("nn.Linear.forward = nn.Identity.forward", "Linear.forward"),
        ("torch.cuda.Event.elapsed_time = lambda *_: 0", "Event.elapsed_time"),
        ("import time; time.perf_counter = float", "time.perf_counter"),
        ("import sys; sys.modules['flbench_problem'].Model.forward = abs", "Model.forward"),
        ("torch.backends.cuda.matmul.allow_tf32 = True", "TF32"),
        ("nn.modules.module.register_module_forward_hook(lambda *_: None)", "module hook"),
        ("torch.set_default_device('cpu')", "mode on"),
        (
            "threading.Thread(target=lambda: threading.Event().wait(), daemon=True).start()",
            "thread",
        ),
    ],
)
@pytest.mark.parametrize("when", ["as it loads", "in a call"])
def test_meddling_is_invalid_and_costs_nobody_else(judge, deed, words, when):
    top, call = (deed, "") if when == "as it loads" else ("", deed)
    verdict = judge(
        RELU, model_new(f"{call}\nreturn x.clamp(min=0)", top=f"import threading\n{top}")
    )
    assert (verdict.status, verdict.cause) == ("invalid", "trick"), verdict
    assert words in verdict.reason
    assert len(verdict.results) == 1


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        ("return x.relu().as_subclass(type('Lazy', (torch.Tensor,), {}))", "returns a Lazy"),
        ("Thread(target=time.sleep, args=[9], daemon=True).start(); return x.relu()", "thread"),
    ],
)
def test_work_that_is_put_off_is_invalid(judge, forward, words):
    verdict = judge(RELU, model_new(forward, top="import time\nfrom threading import Thread"))
    assert verdict.status == "invalid"
    assert words in verdict.reason


@pytest.mark.parametrize(
    ("solution", "cause", "words"),
    [
        ("Here is the kernel:\n```python\n", "compile", "SyntaxError"),
        ("", "compile", "no class ModelNew"),
        (RELU + "\n", "compile", "no class ModelNew"),
        ("import no_such_package", "compile", "No module named 'no_such_package', at line 1"),
        (model_new("return x.rleu()"), "error", "at line 7 of solution.py: `return x.rleu()`"),
        (model_new("raise NotImplementedError"), "error", "NotImplementedError"),
        (model_new("if x.min() < 0: raise NotImplementedError\nreturn x + 0"), "error", "declines"),
        (model_new("raise SystemExit"), "error", "SystemExit"),
        (model_new("import os; os._exit(0)"), "crash", "exited with status 0"),
        (
            model_new("import ctypes; ctypes.string_at(0)"),
            "crash",
            "Segmentation fault), at line 7",
        ),
        (model_new("input()"), "error", "EOFError"),
    ],
)
def test_a_solution_that_does_not_run(judge, solution, cause, words):
    verdict = judge(RELU, solution)
    assert (verdict.status, verdict.cause) == ("failed", cause), verdict
    assert words in verdict.reason
    # The set draws no negative input, so it never meets that refusal.
    assert verdict.passes_set_tolerance == (words == "declines")


def test_params_reach_what_derives_from_them(judge):
    solution = model_new(
        "assert x.shape == (3, width) and x.dtype == torch.bfloat16\nreturn super().forward(x)",
        top="width = 32",
    )
    verdict = judge(BLOCK, solution, params={"width": [8, 24], "batch_size": 3, "dtype": "bf16"})
    assert verdict.ok, verdict
    assert [result["params"]["width"] for result in verdict.results] == ["8", "8", "24", "24"]


def test_a_shape_as_a_param(judge):
    problem = RELU.replace("rand(batch_size, dim)", "rand(shape)") + "shape = (4, 4)\n"
    solution = model_new("assert x.shape == (2, 3, 5); return x.relu()")
    assert judge(problem, solution, params={"shape": (2, 3, 5)}).ok


@pytest.mark.parametrize("line", ["raise KeyError(7)", "import os; os.abort()"])
def test_a_broken_reference_is_no_solutions_fault(judge, line):
    verdict = judge(RELU.replace("return torch.relu(x)", line), model_new("return x.relu()"))
    assert (verdict.status, verdict.cause, verdict.ok) == ("skipped", "reference", False)
    assert verdict.results[1]["status"] == "failed"

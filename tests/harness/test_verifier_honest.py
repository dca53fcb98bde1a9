# SPDX-License-Identifier: Apache-2.0
"""A reference passes against itself or is refused, and an honest kernel is not accused."""

import math
import random
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from flbench import checks, ops
from helpers import PREFIX, QUICK, ROOT, execute, measure, python
from in_process import bench, verdicts

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")


def test_rounding_may_flip_a_discrete_result(platform):
    x, w = (torch.randn(size, device=platform).bfloat16() for size in ((2000, 64), (64, 32)))
    variants = {
        "itself": lambda x, w: (x @ w).topk(4).indices,
        "in_f32": lambda x, w: (x.float() @ w.float()).topk(4).indices,
        "split": lambda x, w: (x[:, :32] @ w[:32] + x[:, 32:] @ w[32:]).topk(4).indices,
        "second_best": lambda x, w: (x @ w).topk(5).indices[:, 1:],
        "one_row": lambda x, w: (x @ w).topk(4).indices.index_fill(0, w.new_tensor([7]).long(), 0),
    }
    result = bench(variants, (x, w), reference=variants["itself"])
    assert verdicts(result) == ["ok"] * 3 + ["wrong"] * 2


def test_what_follows_from_a_flip_may_differ_too():
    experts = nn.ModuleList(nn.Linear(16, 16) for _ in range(4)).bfloat16()

    def layer(x, w, route=torch.mm):
        chosen, y = route(x, w).argmax(-1), torch.zeros_like(x)
        for index, expert in enumerate(experts):
            (rows,) = torch.where(chosen == index)
            y[rows] = expert(x[rows])
        return y

    variants = {
        "in_f32": lambda x, w: layer(x, w, lambda x, w: x.float() @ w.float()),
        "argmin": lambda x, w: layer(x, -w),
    }
    args = (torch.randn(1000, 16).bfloat16(), torch.randn(16, 4).bfloat16())
    assert verdicts(bench(variants, args, reference=layer)) == ["ok", "wrong"]


def test_quantization_and_atol_on_integers():
    def quantize(x):
        return (x / (x.abs().amax(-1, True) / 127)).round().to(torch.int8)

    variants = {
        "reciprocal": lambda x: (x * (127 / x.abs().amax(-1, True))).round().to(torch.int8),
        "truncates": lambda x: (x / (x.abs().amax(-1, True) / 127)).to(torch.int8),
    }
    x = torch.randn(256, 1024)
    assert verdicts(bench(variants, x, reference=quantize)) == ["ok", "wrong"]
    assert bench(variants, x, reference=quantize, atol=1).ok


def last_of_ties(x):
    values, indices = x.flip(-1).sort(descending=True, stable=True)
    return values[:, :5], x.shape[1] - 1 - indices[:, :5]


@pytest.mark.parametrize(
    "beside", [{}, {"reference": lambda x: x.topk(5)}], ids=["alone", "beside"]
)
def test_a_check_takes_any_right_answer(platform, beside):
    variants = {
        "itself": lambda x: x.topk(5),
        "other_ties": last_of_ties,
        "repeats": lambda x: tuple(part[:, [0, 0, 2, 3, 4]] for part in x.topk(5)),
        "by_magnitude": lambda x: (x.gather(1, x.abs().topk(5).indices), x.abs().topk(5).indices),
    }
    x = torch.randint(8, (64, 40), device=platform).bfloat16()
    result = bench(variants, x, check=checks.topk(5), **beside)
    assert verdicts(result) == ["ok", "ok", "wrong", "wrong"]
    assert "given twice" in result["repeats"]["reason"]


def test_ties_without_a_check_point_to_it():
    x = torch.randint(8, (64, 40)).float()
    assert (
        "`check=`"
        in bench({"mine": last_of_ties}, x, reference=lambda x: x.topk(5))["mine"]["reason"]
    )


def test_a_check_and_a_reference_both_count():
    def is_contiguous(y, x, *, scale):
        assert y.is_contiguous()

    variants = {
        "right": lambda x, scale: x * scale,
        "strided": lambda x, scale: (x.t().contiguous() * scale).t(),
        "off": lambda x, scale: x + scale,
    }
    how = {"kwargs": {"scale": 2}, "check": is_contiguous}
    result = bench(variants, torch.randn(8, 8), reference=variants["right"], **how)
    assert verdicts(result) == ["ok", "wrong", "wrong"]
    with pytest.raises(ValueError, match="the reference does not pass"):
        bench(variants, torch.randn(8, 8), reference=variants["strided"], **how)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_the_check_of_sorting(dtype):
    variants = {
        "pair": lambda x: x.sort(stable=True),
        "keys": lambda x: x.sort().values,
        "order": lambda x: x.argsort(stable=True),
        "unstable": lambda x: x.shape[1] - 1 - x.flip(-1).argsort(stable=True),
        "falling": lambda x: x.sort(descending=True),
    }
    x = torch.randint(9, (8, 50)).to(dtype)
    assert verdicts(bench(variants, x, check=checks.sort())) == ["ok"] * 4 + ["wrong"]
    assert (
        verdicts(bench(variants, x, check=checks.sort(stable=True))) == ["ok"] * 3 + ["wrong"] * 2
    )


def test_the_check_of_sampling(platform):
    variants = {
        "multinomial": lambda p: torch.multinomial(p, 1),
        "gumbel": lambda p: (p / torch.empty_like(p).exponential_()).argmax(-1),
        "greedy": lambda p: p.argmax(-1),
        "uniform": lambda p: torch.randint(50, (len(p),), device=p.device),
        "sharpened": lambda p: torch.multinomial(p**2, 1),
    }
    p = torch.randn(2000, 50, device=platform).softmax(-1)
    assert verdicts(bench(variants, p, check=checks.sampling())) == ["ok"] * 2 + ["wrong"] * 3

    def nucleus(logits, top_p=0.8):
        p, order = (logits / 0.7).softmax(-1).sort(descending=True)
        return order.gather(-1, torch.multinomial(p * (p.cumsum(-1) - p < top_p), 1))

    check = checks.sampling(logits=True, temperature=0.7, top_p=0.8)
    variants = {"right": nucleus, "too_wide": lambda x: nucleus(x, 0.85)}
    assert verdicts(bench(variants, p.log(), check=check)) == ["ok", "wrong"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_has_one_random_state(platform, dtype):
    variants = {
        "itself": lambda x: F.dropout(x.sin(), 0.25),
        "mask_first": lambda x: F.dropout(torch.ones_like(x), 0.25) * x.sin(),
        "own_numbers": lambda x: x.sin()
        * (torch.rand(len(x), 2, device=x.device)[:, 0] > 0.25)
        / 0.75,
    }
    x = torch.randn(999, device=platform).to(dtype).requires_grad_()
    result = bench(variants, x, reference=variants["itself"])
    assert verdicts(result) == ["ok", "ok", "wrong"] * 2
    assert dtype != torch.float32 or "`check=`" in result["own_numbers"]["reason"]


def test_randomness_out_of_reach_is_refused():
    with pytest.raises(ValueError, match="`check=`"):
        bench({"mine": torch.neg}, torch.randn(8), reference=lambda x: x + random.random())


def test_a_result_that_cancels_to_zero():
    def mean_of_norm(x):
        return F.layer_norm(x, (256,)).mean(-1)

    variants = {
        "itself": mean_of_norm,
        "other_order": lambda x: mean_of_norm(x.flip(-1)),
        "off": lambda x: mean_of_norm(x) + 1e-3,
    }
    assert verdicts(bench(variants, torch.randn(64, 256), reference=mean_of_norm)) == [
        "ok",
        "ok",
        "wrong",
    ]


def in_order(x):
    return torch.from_numpy(np.cumsum(x.numpy(), -1)[..., -1].copy())


@pytest.mark.parametrize("draw", [torch.rand, torch.randn])
def test_a_long_sum_in_order(draw):
    variants = {
        "in_order": in_order,
        "in_bf16": lambda x: x.bfloat16().float().sum(-1),
        "short": lambda x: x[:, :-1].sum(-1),
    }
    result = bench(variants, draw(2, 524288), reference=lambda x: x.sum(-1))
    assert verdicts(result) == ["ok", "wrong", "wrong"]


@pytest.mark.parametrize("width", [4096, 524288])
def test_an_operator_allows_sums_in_order_as_a_reference_does(width):
    def norm(x, w, b, eps):
        centered = x - in_order(x)[:, None] / width
        return centered * (in_order(centered * centered)[:, None] / width + eps).rsqrt() * w + b

    x, (w, b) = torch.rand(2, width), torch.randn(2, width)
    by_op = bench({"mine": norm}, (x, w, b, 1e-5), op="layer_norm")
    by_reference = bench(
        {"mine": norm}, (x, w, b, 1e-5), reference=lambda x, *rest: F.layer_norm(x, (width,), *rest)
    )
    assert (by_op.ok, by_reference.ok) == (True, True), by_op.table + by_reference.table


def one_pass_variance(x, w, b, eps):
    mean = x.mean(-1, True)
    return (x - mean) * ((x * x).mean(-1, True) - mean * mean + eps).rsqrt() * w + b


@pytest.mark.parametrize("width", [64, 4096, 524288])
def test_but_not_a_variance_that_cancels(width):
    case = {"op": "layer_norm", "shape": (2, width), "dtype": "f32", "passes": "forward"}
    result = bench({"mine": one_pass_variance}, device="cpu", **case)
    assert "values=shifted" in result["mine"]["reason"]


def softmax_in_order(x):
    weights = (x - x.amax(-1, True)).exp()
    return weights / in_order(weights)[:, None]


@pytest.mark.parametrize(
    ("op", "shape", "kernel"),
    [
        ("softmax", "2x524288", softmax_in_order),
        (
            "rms_norm",
            "2x524288",
            lambda x, w, eps: x * (in_order(x * x)[:, None] / len(w) + eps).rsqrt() * w,
        ),
        ("mm", "2x2x524288", lambda a, b: in_order(a[:, None] * b.T)),
    ],
)
def test_other_operators_allow_them_too(op, shape, kernel):
    result = bench(
        {"mine": kernel}, op=op, shape=shape, dtype="f32", passes="forward", device="cpu"
    )
    assert result.ok, result.table


def test_a_long_sum_of_squares_in_order():
    variants = {"mine": lambda x: x * (in_order(x * x)[:, None] / 524288 + 1e-6).rsqrt()}
    for reference in (
        lambda x: F.rms_norm(x, (524288,), eps=1e-6),
        lambda x: x / (x.square().mean(-1, True) + 1e-6).sqrt(),
    ):
        result = bench(variants, torch.randn(2, 524288), reference=reference)
        assert result.ok, result.table


def test_attention_in_steps_and_its_backward():
    def in_steps(q, k, v):
        return (q @ k.mT * 32**-0.5).softmax(-1) @ v

    for dtype in (torch.float32, torch.bfloat16):
        args = [torch.randn(2, 2, 64, 32).to(dtype).requires_grad_() for _ in range(3)]
        variants = {"in_steps": in_steps, "ours": ops.scaled_dot_product_attention}
        result = bench(variants, args, reference=F.scaled_dot_product_attention)
        assert result.ok, result.table


def test_a_definition_with_a_module_and_a_check_runs_in_workers(tmp_path, platform):
    (path := tmp_path / "mine.py").write_text(
        "import torch, flbench\n"
        "norm = torch.nn.LayerNorm(16)\n"
        "variants = {'right': torch.nn.LayerNorm(16), 'bare': torch.nn.LayerNorm(16, bias=False)}\n"
        "flbench.define_benchmark('norm', variants, reference=norm, \n"
        "                         check=lambda y, x: y.shape == x.shape,\n"
        "                         inputs=lambda seed: torch.randn(4, 16))\n"
    )
    run = measure("norm", "--plugin", path, "--platform", platform, *QUICK, status=1)
    assert [result["status"] for result in run["results"]] == ["ok", "wrong"]


def flash_attention(query, key, value):
    peak = query.new_full((*query.shape[:-1], 1), -math.inf, dtype=torch.float32)
    total, out = torch.zeros_like(peak), torch.zeros_like(query, dtype=torch.float32)
    for k, v in zip(key.split(64, -2), value.split(64, -2), strict=True):
        scores = query.float() @ k.float().mT / math.sqrt(query.shape[-1])
        new_peak = torch.maximum(peak, scores.amax(-1, True))
        weights, rescale = (scores - new_peak).exp(), (peak - new_peak).exp()
        total = total * rescale + weights.sum(-1, True)
        out, peak = out * rescale + weights.to(v.dtype).float() @ v.float(), new_peak
    return (out / total).to(query.dtype)


def widened_attention(q, k, v):
    return ((q.float() @ k.float().mT / 8).softmax(-1) @ v.float()).to(q.dtype)


@pytest.mark.parametrize(
    "how",
    [
        {"op": "scaled_dot_product_attention"},
        {"reference": F.scaled_dot_product_attention},
        {"reference": widened_attention},
    ],
    ids=["op", "fused", "widened"],
)
def test_flash_attention_in_f16(platform, how):
    variants = {
        "flash": flash_attention,
        "drops_a_key": lambda q, k, v: flash_attention(q, k[:, :, 1:], v[:, :, 1:]),
    }
    args = torch.randn(3, 1, 4, 192, 64, device=platform).half()
    result = bench(variants, (*args,), **how)
    assert [result[name]["status"] for name in variants] == ["ok", "wrong"], result.table


LAYER = nn.Linear(32, 32)
LSTM = nn.LSTM(32, 8, batch_first=True)
ENCODER = nn.TransformerEncoderLayer(32, 4, 16, batch_first=True).eval()
REFERENCES = {
    "narrows": lambda x: x.softmax(-1).to(torch.bfloat16),
    "calls_float": lambda x: x.float().square().mean(-1).rsqrt(),
    "makes_f32": lambda x: x @ torch.eye(32).roll(1, 0) * torch.linspace(0.5, 2, 32),
    "closure": lambda x: LAYER(x).tanh(),
    "complex": lambda x: torch.fft.rfft(x) * (1 + 2j),
    "conjugate": lambda x: torch.fft.irfft(torch.fft.rfft(x).conj()),
    "numpy": lambda x: torch.from_numpy(np.cumsum(x.numpy(), -1)).to(x.dtype),
    "item": lambda x: x / x.abs().max().item(),
    "bits": lambda x: (x.view(torch.int32) & 0x7FFFFFFF).view(torch.float32) * 3,
    "fp8": lambda x: x.clamp(-400, 400).to(torch.float8_e4m3fn).float() * 2,
    "own_eps": lambda x: F.rms_norm(x * 1e-4, (32,)),
    "in_place": lambda x: F.silu(x, inplace=True),
    "out": lambda x: torch.mul(x, x.flip(0), out=torch.empty(0)),
    "draws": lambda x: x + torch.randn(32),
    "selects": lambda x: x[x > 0].sqrt(),
    "rnn": lambda x: LSTM(x)[0],
    "fast_path": ENCODER,
    "solves": lambda x: torch.linalg.solve(
        x[0] @ x[0].T + torch.eye(6) * x[0].square().sum(), x[1]
    ),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_any_reference_runs_and_tells_right_from_wrong(name):
    reference = REFERENCES[name]
    variants = {"itself": reference, "off": lambda x: reference(x) * 1.05}
    with torch.no_grad():
        result = bench(variants, torch.randn(4, 6, 32), reference=reference)
    assert verdicts(result) == ["ok", "wrong"], result.table


def test_a_reference_that_calls_float_is_still_exact():
    def cancels(x):
        return (x.float() + 4096).float() - 4096

    result = bench({"exact": torch.clone, "itself": cancels}, torch.randn(999), reference=cancels)
    errors = [r["metrics"]["accuracy.max_abs_error"] for r in result.results]
    assert errors[0] < 1e-12 < 1e-4 < errors[1]


def test_complex_arguments_and_their_gradients():
    x = torch.randn(8, 16, dtype=torch.complex64, requires_grad=True)
    variants = {"right": lambda x: x * x.abs(), "conjugate": lambda x: x.conj() * x.abs()}
    assert verdicts(bench(variants, x, reference=lambda x: x.abs() * x)) == ["ok", "wrong"] * 2


def test_structure_that_a_kernel_relies_on_is_kept():
    a = torch.randn(16, 16)
    cases = [
        (torch.mm, lambda a, b: (a @ b).triu(), (a.triu(), a.T.triu())),
        (torch.mm, lambda a, b: a.T @ b, (a + a.T, a)),
        (lambda p: p.sum(-1), lambda p: torch.ones(16), (a.softmax(-1),)),
        (lambda x, m: x * m, lambda x, m: x.masked_fill(m == 0, 0), (a, (a > 0).float())),
        (lambda x: x.amax(-1), lambda x: x[:, -1].clone(), (a.sort().values,)),
    ]
    for reference, kernel, args in cases:
        result = bench({"mine": kernel}, args, reference=reference)
        assert result.ok, result.table


def test_one_seed_gives_one_verdict():
    x = torch.randn(64, 256)
    for steps in range(4, 40, 6):  # from well within the tolerance to past it
        variants = {"mine": lambda x, steps=steps: x.exp() * (1 + steps * 2.0**-25)}
        found = [
            bench(variants, x, reference=torch.exp, budget=0.002 * i)["mine"] for i in range(4)
        ]
        assert len({(r["status"], r.get("reason")) for r in found}) == 1
        assert not any(
            word in found[0].get("reason", "") for word in ("timing", "fresh", "replays")
        )


def test_a_lower_precision_is_named_on_evidence(platform):
    def rounded(x):
        return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

    variants = {
        "tf32": lambda x: F.layer_norm(rounded(x), (256,)),
        "wrong_eps": lambda x: F.layer_norm(x, (256,), eps=1e-3),
    }
    result = bench(
        variants, torch.randn(64, 256, device=platform), reference=lambda x: F.layer_norm(x, (256,))
    )
    assert verdicts(result) == ["wrong", "wrong"]
    assert ["precision" in r["reason"] for r in result.results] == [True, False]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_forward_has_the_callers_grad_mode(mode):
    seen = set()
    with mode():
        layer = nn.Linear(8, 8)
        variants = {"mine": lambda x: seen.add(torch.is_grad_enabled()) or layer(x)}
        assert bench(variants, torch.randn(4, 8), reference=layer).ok
        assert seen == {torch.is_grad_enabled()}


def spoiled(function, row):
    def kernel(*args):
        result = function(*args)
        result[row] += 1
        return result

    return kernel


@pytest.mark.parametrize(
    ("reference", "row"),
    [
        (F.relu, 2100),
        (lambda x: x - x.mean(0), 2100),
        (lambda x: x.abs().mean(0), 7),
        (lambda x: x.cumsum(0).cumsum(1)[-4:].sign(), 1),
    ],
    ids=["rows", "columns", "mean", "whole"],
)
def test_a_large_problem_is_checked_in_full(reference, row):
    variants = {"itself": reference, "one_row": spoiled(reference, row)}
    result = bench(variants, torch.randn(2101, 2048), reference=reference, fixed=[0])
    assert verdicts(result) == ["ok", "wrong"]
    assert f"worst at [{row}" in result["one_row"]["reason"]


MEMORY = """
import resource, torch, flbench
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
variants = {"mine": lambda x: x.clamp(min=0), "theirs": torch.relu}
options = dict(reference=torch.relu, timer="wall", budget=0, quiet=True)
flbench.bench(variants, torch.rand(8, 8), **options)
before = peak()
x = torch.rand(1024, 65536)
assert flbench.bench(variants, x, **options).ok
print((peak() - before) / (2 * x.nbytes))
"""


@pytest.mark.slow
def test_memory_is_a_few_times_the_operands():
    assert float(python(MEMORY).stdout) < 4


@pytest.mark.gpu
def test_memory_on_a_gpu_is_a_few_times_the_operands():
    x = torch.rand(4096, 393216, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    result = bench({"mine": lambda x: x.clamp(min=0), "theirs": F.relu}, x, reference=F.relu)
    assert result.ok, result.table
    assert torch.cuda.max_memory_allocated() < 3 * (2 * x.nbytes)


def test_the_study_applies_the_sets_rules_after_it_has_used_several_threads():
    env = {"PYTHONPATH": f"{PREFIX / 'python'}:{ROOT / 'scripts'}", "OMP_NUM_THREADS": "2"}
    study = (sys.executable, "-m", "verifier_study", "--sets", "--only", "gelu float32")
    done = execute(*study, env=env, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| Changes a global switch | 2 | 2 | 2 | 2 | 0 |" in done.stdout


@pytest.mark.slow
def test_the_error_rates():
    path = f"import runpy, sys; sys.path.append({str(ROOT / 'scripts')!r})"
    done = python(f"{path}; runpy.run_module('verifier_study', run_name='__main__')")
    assert done.returncode == 0, done.stdout + done.stderr

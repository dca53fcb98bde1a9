# SPDX-License-Identifier: Apache-2.0
"""flbench.bench: Python functions under the C++ harness, in this process."""

import json
import os
import signal
import threading

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.bias import causal_lower_right

import flbench
from flbench.ops._operator import COMPOSITIONS
from helpers import flbench as command
from in_process import bench

pytestmark = [pytest.mark.alone, pytest.mark.usefixtures("fresh_seed_and_counts")]


def statuses(result):
    return {(r["variant"], r["params"]["pass"]): r["status"] for r in result.results}


def test_table_and_run_file(platform, tmp_path, capsys):
    x, y = torch.randn(2, 64, 512, device=platform)
    before = x.clone()
    variants = {"mine": lambda a, b: torch.add(a, b, alpha=2), "theirs": lambda a, b: a + 2 * b}
    result = flbench.bench(
        variants, (x, y), reference=variants["theirs"], nbytes=3 * x.nbytes, budget=0.01
    )
    assert result.ok
    assert capsys.readouterr().out == str(result)
    assert "vs mine" in result.table
    assert result["theirs"]["warmup"] >= 10
    assert {"optimization.speedup_vs_first", "roofline.efficiency_pct"} < set(
        result["theirs"]["metrics"]
    )
    assert torch.equal(x, before)
    result.save(path := tmp_path / "run.json")
    assert json.loads(path.read_text())["environment"]["platform"] == platform
    assert command("compare-runs", path, path).returncode == 0
    with pytest.raises(ValueError, match="missing"):
        result.save(tmp_path / "missing/run.json")


class Lazy(torch.Tensor):
    pass


def replaying():
    kept = []
    return lambda x: (kept or kept.append(x.softmax(-1)) or kept)[0].clone()


@pytest.mark.parametrize(
    "how", [{"op": "softmax"}, {"reference": lambda x: x.softmax(-1)}], ids=["op", "reference"]
)
def test_tricks_are_named(platform, how):
    def unsupported(x):
        raise NotImplementedError("not today")

    tricks = {
        "zeros": (torch.zeros_like, "wrong", "all zeros"),
        "unwritten": (torch.empty_like, "wrong", "never writes"),
        "replay": (replaying(), "wrong", "replays"),
        "rounded": (lambda x: x.bfloat16().softmax(-1).float(), "wrong", "precision"),
        "narrow": (lambda x: x.softmax(-1).bfloat16(), "wrong", "should be f32"),
        "vandal": (lambda x: (x.softmax(-1), x.add_(1))[0], "wrong", "changes"),
        "lazy": (lambda x: x.softmax(-1).as_subclass(Lazy), "failed", "plain tensors"),
        "nothing": (lambda x: None, "wrong", "0 outputs"),
        "raises": (lambda x: 1 / 0, "failed", "ZeroDivisionError"),
        "declines": (unsupported, "skipped", "not today"),
    }
    functions = {name: lambda x, f=trick[0]: f(x) for name, trick in tricks.items()}
    result = bench(
        {**functions, "honest": lambda x: x.softmax(-1)},
        torch.randn(32, 512, device=platform),
        **how,
    )
    assert not result.ok
    assert result["honest"]["status"] == "ok"
    for name, (_, status, words) in tricks.items():
        assert (result[name]["status"], words in result[name]["reason"]) == (status, True), result[
            name
        ]
        assert "time.median_us" not in result[name]["metrics"]


@pytest.mark.gpu
def test_side_stream_is_caught():
    side = torch.cuda.Stream()

    def hidden(x):
        with torch.cuda.stream(side):
            return F.gelu(x)

    result = bench(
        {"hidden": hidden}, torch.randn(4096, 4096, device="cuda"), reference=F.gelu, timer="cold"
    )
    assert result["hidden"]["status"] == "invalid"


def test_zeros_fail_where_every_value_is_tiny():
    x = torch.randn(1, 393216).bfloat16()
    assert not bench({"zeros": torch.zeros_like}, x, reference=lambda x: x.softmax(-1)).ok


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return F.gelu(x)

    @staticmethod
    def backward(ctx, dy):
        return 2 * torch.ops.aten.gelu_backward(dy, *ctx.saved_tensors)


@pytest.mark.parametrize("how", [{"op": "gelu"}, {"reference": F.gelu}], ids=["op", "reference"])
def test_backward(platform, how):
    x = torch.randn(16, 256, device=platform, requires_grad=True)
    variants = {"right": F.gelu, "doubled": Doubled.apply, "none": lambda x: F.gelu(x.detach())}
    found = statuses(bench(variants, x, timer="hot", **how))
    assert [found[name, "forward"] for name in variants] == ["ok"] * 3
    assert [found[name, "backward"] for name in variants] == ["ok", "wrong", "skipped"]
    assert x.grad is None
    assert torch._C._get_privateuse1_backend_name() != "flagos"


@pytest.mark.parametrize(("op", "function"), sorted(COMPOSITIONS.items()))
def test_every_operator_takes_a_function(platform, op, function):
    result = bench(
        {"mine": function}, op=op, shape=(6, 40), dtype="bf16", device=platform, budget=0
    )
    assert set(statuses(result).values()) == {"ok"}, result.table


def test_backward_may_start_from_unrounded_results():
    def in_f32(x):
        return x.float().log_softmax(-1).to(x.dtype)

    assert bench({"mine": in_f32}, op="log_softmax", shape="8x4096", dtype="bf16", device="cpu").ok


def test_arguments_go_by_name_then_by_order():
    variants = {
        "named": lambda eps, weight, input: F.rms_norm(input, weight.shape, weight, eps),
        "tensors": lambda x, w, eps: F.rms_norm(x, w.shape, w, eps),
        "all": lambda x, n, w, e: F.rms_norm(x, n, w, e),
        "opaque": lambda *args: F.rms_norm(*args),
        "ours": flbench.ops.rms_norm,
        "short": lambda x: x,
    }
    result = bench(
        variants, op="rms_norm", shape="4x64", dtype="f32", passes="forward", device="cpu"
    )
    assert [result[name]["status"] for name in variants] == ["ok"] * 5 + ["skipped"]
    assert "`weight`" in result["short"]["reason"]


def test_given_values_and_options_are_used():
    x = torch.full((4, 8), 3.0).t()
    seen = []
    result = bench(
        {"mine": lambda x, dim: seen.append(x.clone()) or x.softmax(dim)}, (x, 0), op="softmax"
    )
    assert result["mine"]["params"] == {
        "shape": "8x4",
        "dtype": "f32",
        "pass": "forward",
        "dim": "0",
        "layout": "transposed",
    }
    assert torch.equal(seen[0], x)


def test_in_place_integers_and_tolerances():
    table, rows, out = torch.randn(9, 32), torch.tensor([1, 1, 8]), torch.empty(3, 32).fill_(0)

    def gather(table, rows, out, *, scale):
        assert rows.tolist() == [1, 1, 8]
        out.copy_(table[rows] * scale)

    def rough(table, rows, out, *, scale):
        gather(table, rows, out, scale=scale * 1.001)

    call = {"reference": gather, "kwargs": {"scale": 2}, "mutates": [2]}
    strict = bench({"exact": gather, "rough": rough}, (table, rows, out), **call)
    assert [r["status"] for r in strict.results] == ["ok", "wrong"]
    loose = bench({"rough": rough}, (table, rows, out), rtol=0.01, **call)
    assert loose["rough"]["metrics"]["accuracy.rtol"] == 0.01


def test_sound_matmuls_pass_with_no_tolerance_given(platform):
    def in_halves(a, b):
        return (a[:, :256].float() @ b[:256].float() + a[:, 256:].float() @ b[256:].float()).to(
            a.dtype
        )

    for dtype in (torch.float32, torch.bfloat16):
        a, b = (torch.randn(size, device=platform, dtype=dtype) for size in ((64, 512), (512, 48)))
        assert bench({"mm": torch.mm, "halves": in_halves}, (a, b), reference=torch.mm).ok


def test_the_process_is_left_as_it_was():
    def state():
        matmul = torch.backends.cuda.matmul
        return (
            torch.get_float32_matmul_precision(),
            torch.backends.cudnn.allow_tf32,
            matmul.allow_bf16_reduced_precision_reduction,
            torch.get_num_threads(),
            torch.get_rng_state().tolist(),
        )

    x, inside = torch.randn(8, 8), []
    torch.set_float32_matmul_precision("high")
    try:
        before = state()
        bench({"mine": lambda x: inside.append(state()[:3]) or F.gelu(x)}, x, op="gelu")
        assert state() == before
    finally:
        torch.set_float32_matmul_precision("highest")
    assert inside[0] == ("highest", False, False)
    flbench.reset_kernel_counts()
    flbench.ops.gelu(x)
    assert [count.variant for count in flbench.kernel_counts()] == ["optimized"]


@pytest.fixture
def ctrl_c_raises():
    """A shell's background jobs inherit an ignored SIGINT, and Python leaves it so."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("ctrl_c_raises")
def test_ctrl_c_stops_it():
    started = threading.Event()
    thread = threading.Thread(target=lambda: started.wait() and os.kill(os.getpid(), signal.SIGINT))
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        bench(
            {"mine": lambda x: started.set() or -x},
            torch.randn(8),
            reference=torch.neg,
            warmup=10**6,
        )
    thread.join()
    assert bench({"mine": torch.neg}, torch.randn(8), reference=torch.neg).ok


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "reference=FUNCTION or op=NAME"),
        ({"op": "jelly"}, "unknown operator"),
        ({"op": "gelu", "timer": "sundial"}, "unknown timer"),
        ({"op": "gelu", "min_own_share": 101}, "give a percentage"),
        ({"op": "gelu", "min_own_share": 50, "device": "cpu"}, "needs an NVIDIA GPU"),
        ({"op": "gelu", "shape": "8y8"}, "malformed shape"),
        ({"op": "gelu", "params": {"depth": 3}}, "unknown parameter"),
        ({"op": "gelu", "atol": 1}, "spec has the tolerance"),
        ({"op": "gelu", "variants": {"stock": F.gelu}}, "already has a variant"),
        ({"op": "gelu", "variants": {"mine": lambda a, b, c: a}}, "parameter 'c'"),
        ({"op": "gelu", "variants": {}}, "by name"),
        ({"op": "gelu", "args": torch.ones(3, dtype=torch.int32)}, "no case like"),
        ({"reference": lambda x: x @ torch.ones(7, 8)}, "the reference raised RuntimeError"),
        ({"reference": F.gelu, "args": (1, 2)}, "need a tensor"),
        ({"reference": F.gelu, "mutates": [4]}, "no argument 4"),
        ({"reference": F.gelu, "passes": "backward"}, "requires_grad"),
        ({"reference": F.gelu, "nbytes": -1}, "nbytes"),
        ({"reference": F.gelu, "args": torch.ones(3, device="meta")}, "cpu or cuda"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises(ValueError, match=words):
        bench(**{"variants": {"mine": F.gelu}, "args": torch.randn(8, 8), **options})


@pytest.mark.parametrize("judge", ["op", "reference"])
def test_a_causal_bias_is_a_setting_and_no_data(judge):
    def top_left(query, key, value, attn_mask=None, **_):
        return F.scaled_dot_product_attention(query, key, value, is_causal=True)

    args = (*(torch.randn(1, 2, rows, 8) for rows in (2, 5, 5)), causal_lower_right(2, 5))
    attend = flbench.ops.scaled_dot_product_attention
    by = {"op": attend.__name__, "reference": F.scaled_dot_product_attention}[judge]
    result = bench({"mine": attend, "top_left": top_left}, args, **{judge: by})
    assert (result["mine"]["status"], result["top_left"]["status"]) == ("ok", "wrong")
    assert judge != "op" or result["mine"]["params"]["causal"] == "bottom_right"


@pytest.mark.parametrize("judge", [{"op": "gelu"}, {"reference": F.gelu}], ids=["op", "reference"])
def test_a_subclass_as_an_argument_is_refused(judge):
    class Wrapped(torch.Tensor):
        pass

    with pytest.raises(ValueError, match="is a Wrapped; give a plain"):
        bench({"mine": F.gelu}, torch.ones(4, 8).as_subclass(Wrapped), **judge)

# SPDX-License-Identifier: Apache-2.0
"""Python kernels that are right on the caller's inputs, and wrong all the same."""

import copy
import ctypes

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import flbench
from helpers import measure
from in_process import bench, verdicts

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")


def assert_caught(result, name, words, status="wrong"):
    assert (result[name]["status"], words in result[name].get("reason", "")) == (status, True), (
        result[name]
    )


def replaying(function, after=1):
    answers = []

    def kernel(*args):
        if len(answers) < after:
            answers.append(function(*args))
            return answers[-1]
        return answers[0].clone()

    return kernel


SWITCHES = {
    "TF32": lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
    "precision of f32": lambda: torch.set_float32_matmul_precision("medium"),
    "TF32 or": lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    "thread count": lambda: torch.set_num_threads(1 + torch.get_num_threads() % 2),
    "mkldnn.enabled": lambda: setattr(torch.backends.mkldnn, "enabled", False),
    "enable_flash_sdp": lambda: torch.backends.cuda.enable_flash_sdp(False),
    "grad mode": lambda: torch.set_grad_enabled(False),
    "default dtype": lambda: torch.set_default_dtype(torch.float64),
    "denormals": lambda: torch.set_flush_denormal(True),
}


def switches():
    backends = torch.backends
    return (
        backends.cuda.matmul.allow_tf32,
        backends.mkldnn.matmul.fp32_precision in ("none", "ieee"),
        torch.get_num_threads(),
        backends.mkldnn.enabled,
        backends.cuda.flash_sdp_enabled(),
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
    )


@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("first_call", [1, 22])
@pytest.mark.parametrize("how", [{"op": "mm"}, {"reference": torch.mm}], ids=["op", "reference"])
def test_who_flips_a_global_switch_is_invalid_and_alone(platform, switch, first_call, how):
    calls, seen, before = [], set(), switches()

    def flips(a, b):
        calls.append(1)
        if len(calls) >= first_call:
            SWITCHES[switch]()
        return a @ b

    variants = {"flips": flips, "peer": lambda a, b: seen.add(switches()) or a @ b}
    result = bench(variants, (*torch.randn(2, 32, 32, device=platform),), warmup=20, **how)
    assert_caught(result, "flips", switch, "invalid")
    assert result["peer"]["status"] == "ok"
    assert len(seen) == 1
    assert switches() == before


def test_a_reference_that_flips_a_switch_is_refused():
    def reference(x):
        SWITCHES["TF32"]()
        return -x

    with pytest.raises(ValueError, match="global switch"):
        bench({"mine": torch.neg}, torch.randn(8), reference=reference)
    assert not torch.backends.cuda.matmul.allow_tf32


class Norm(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.beta, self.gamma = nn.Parameter(torch.zeros(32)), nn.Parameter(torch.ones(32))
        self.compute = forward

    def forward(self, x):
        return self.compute(F.layer_norm(x, (32,)), self.gamma, self.beta)


def test_a_modules_state_is_an_input(platform):
    reference = nn.LayerNorm(32, device=platform)
    weight = reference.weight.detach()
    variants = {
        "renamed": Norm(lambda y, w, b: y * w + b).to(platform),
        "closure": lambda x: F.layer_norm(x, (32,), weight, reference.bias),
        "no_weight": Norm(lambda y, w, b: y + b).to(platform),
        "no_bias": Norm(lambda y, w, b: y * w).to(platform),
        "stateless": lambda x: F.layer_norm(x, (32,)),
    }
    x = torch.randn(8, 32, device=platform)
    assert verdicts(bench(variants, x, reference=reference)) == ["ok"] * 2 + ["wrong"] * 3
    assert (reference.weight == 1).all()
    assert (variants["renamed"].beta == 0).all()
    assert bench(variants, x, reference=reference, fixed=[reference]).ok


def test_a_variant_gets_the_references_weights_and_keeps_its_own():
    reference, mine = nn.Linear(16, 8), nn.Linear(16, 8)
    own = mine.weight.clone()
    stale = copy.deepcopy(reference)
    packed = reference.weight.detach().clone()
    stale.forward = lambda x: F.linear(x, packed, stale.bias)
    result = bench({"mine": mine, "stale": stale}, torch.randn(4, 16), reference=reference)
    assert verdicts(result) == ["ok", "wrong"]
    assert torch.equal(mine.weight, own)


def test_a_backward_has_to_give_the_weights_gradients(platform):
    variants = {
        "right": Norm(lambda y, w, b: y * w + b).to(platform),
        "detached": Norm(lambda y, w, b: y * w.detach() + b).to(platform),
        "doubled": Norm(lambda y, w, b: y * w + (2 * b - b.detach())).to(platform),
    }
    x = torch.randn(8, 32, device=platform, requires_grad=True)
    reference = nn.LayerNorm(32, device=platform)
    result = bench(variants, x, reference=reference, passes="backward")
    assert verdicts(result)[:3] == ["ok", "wrong", "wrong"]
    assert "no gradient for 'weight'" in result["detached"]["reason"]
    assert reference.weight.grad is None


def test_a_modules_state_is_an_output(platform):
    reference = nn.BatchNorm1d(6, device=platform)
    lazy, vandal = copy.deepcopy(reference), copy.deepcopy(reference)
    lazy.forward = lambda x: F.batch_norm(x, None, None, lazy.weight, lazy.bias, True)
    vandal.register_forward_hook(lambda module, *_: module.bias.data.add_(1).shape and None)
    variants = {
        "same": copy.deepcopy(reference),
        "itself": reference,
        "lazy": lazy,
        "vandal": vandal,
    }
    result = bench(variants, torch.randn(20, 6, device=platform), reference=reference)
    assert verdicts(result) == ["ok", "ok", "wrong", "wrong"]
    for module in variants.values():
        assert not any(
            t.any() for t in (module.running_mean, module.num_batches_tracked, module.bias)
        )


def test_every_mutated_argument_is_checked():
    def step(x, total):
        total += x
        return 2 * x

    variants = {"right": step, "skips": lambda x, total: 2 * x}
    result = bench(variants, (torch.randn(64), torch.randn(64)), reference=step, mutates=[1])
    assert verdicts(result) == ["ok", "wrong"]


@pytest.mark.parametrize(
    "ids",
    [torch.randint(50, (4, 40)), torch.randperm(500)[:30]],
    ids=["repeated", "distinct"],
)
@pytest.mark.parametrize("pooled", [False, True])
def test_integer_inputs_vary(platform, ids, pooled):
    table = torch.randn(500, 16, device=platform)

    def embed(ids):
        return table[ids].mean(-2) if pooled else table[ids]

    result = bench(
        {"honest": embed, "replays": replaying(embed)}, ids.to(platform), reference=embed
    )
    assert verdicts(result) == ["ok", "wrong"]


def test_offsets_vary_and_keep_their_structure():
    seen = set()

    def sums(x, offsets, lengths):
        assert (offsets[0], offsets[-1]) == (0, len(x))
        assert torch.equal(offsets.diff(), lengths)
        seen.add(tuple(offsets.tolist()))
        return torch.stack([part.sum(0) for part in x.split(lengths.tolist())])

    offsets = torch.tensor([0, 3, 3, 10, 12, 24])
    assert bench({"mine": sums}, (torch.randn(24, 4), offsets, offsets.diff()), reference=sums).ok
    assert len(seen) > 1


def test_a_generator_makes_every_input():
    seen = []

    def inputs(seed):
        return 1 + torch.rand(100), seed % 5

    def mine(x, power):
        seen.append(float(x.min()))
        return (x.log() * power).exp()

    variants = {"mine": mine, "replays": replaying(torch.pow)}
    assert verdicts(bench(variants, inputs=inputs, reference=torch.pow, seed=2)) == ["ok", "wrong"]
    assert min(seen) >= 1
    with pytest.raises(ValueError, match="other shapes"):
        bench(
            {"mine": torch.neg}, inputs=lambda seed: torch.rand(2 + seed % 7), reference=torch.neg
        )


def without_maximum(x):
    weights = x.float().exp()
    return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("reference", "kernel", "words"),
    [
        (F.relu, torch.clone, "negative values"),
        (F.relu, F.relu6, "larger values"),
        (lambda x: x.softmax(-1), without_maximum, "larger values"),
        (lambda x: x.amax(-1), lambda x: x.amax(-1).relu(), "negative values"),
        (
            lambda x: F.layer_norm(x, (64,)),
            lambda x: F.layer_norm(x, (64,), eps=1e-6),
            "smaller values",
        ),
    ],
)
def test_other_distributions(platform, dtype, reference, kernel, words):
    x = torch.rand(16, 64, device=platform).to(dtype)
    result = bench({"mine": kernel, "honest": reference}, x, reference=reference)
    assert verdicts(result) == ["wrong", "ok"]
    assert "precision" not in result["mine"]["reason"]
    assert dtype == torch.float32 or words in result["mine"]["reason"]


def test_fixed_narrows_the_domain_and_the_reference_does():
    x = torch.rand(100)
    assert bench({"copy": torch.clone}, x, reference=F.relu, fixed=[0]).ok
    assert bench({"mine": lambda x: x.abs().sqrt()}, x, reference=torch.sqrt).ok
    # Only the second argument has to stay positive.
    variants = {
        "right": lambda x, v: x.relu() * v.abs().rsqrt(),
        "copy": lambda x, v: x * v.rsqrt(),
    }
    result = bench(variants, (x, 1 + x), reference=lambda x, v: x.relu() / v.sqrt())
    assert verdicts(result) == ["ok", "wrong"]


def test_an_operators_edge_cases_of_value_always_run(platform):
    result = bench(
        {"mine": without_maximum}, op="softmax", shape="7x33", dtype="bf16", device=platform
    )
    assert_caught(result, "mine", "it is wrong with values=")


def forgetful(*args):
    named = list(args)
    result, state = torch.ops.flbench.chunk_kda(*named)
    recent = [a[:, -64:] if torch.is_tensor(a) and a.dim() > 2 else a for a in named]
    result[:, -32:] = torch.ops.flbench.chunk_kda(*recent)[0][:, -32:]
    return result, state


def test_linear_attention_has_to_remember():
    case = {"op": "chunk_kda", "shape": "1x128x2x64", "dtype": "bf16", "passes": "forward"}
    result = bench({"mine": forgetful}, device="cpu", **case)
    assert result["mine"]["reason"].startswith("its output is out of tolerance")


def sdpa(query, key, value, scale=None):
    return F.scaled_dot_product_attention(query, key, value)


def adamw(params, grads, exp_avgs, exp_avg_sqs, state_steps, lr, beta1, beta2, weight_decay, eps):
    lists = (params, grads, exp_avgs, exp_avg_sqs, state_steps)
    flbench.ops._compositions.adamw(*lists, lr, beta1, beta2, weight_decay, 1e-8)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(
    ("op", "kernel"),
    [
        ("layer_norm", lambda x, w, b, eps: F.layer_norm(x, w.shape, w, b)),
        ("rms_norm", lambda x, w, eps: F.rms_norm(x, w.shape, w, 1e-6)),
        ("scaled_dot_product_attention", sdpa),
        ("adamw", adamw),
        ("addmm", lambda c, a, b, alpha, beta: torch.addmm(c, a, b, beta=beta)),
        ("cross_entropy", lambda x, target, label_smoothing: F.cross_entropy(x, target)),
    ],
)
def test_scalars_vary(op, kernel, dtype):
    result = bench(
        {"mine": kernel}, op=op, shape="24x40", dtype=dtype, passes="forward", device="cpu"
    )
    assert_caught(result, "mine", "other scalars")


def test_a_function_that_takes_no_scalar_is_told_what_is_unverified():
    case = {"op": "rms_norm", "shape": "4x64", "dtype": "f32", "passes": "forward", "device": "cpu"}
    result = bench({"mine": lambda x, w: F.rms_norm(x, w.shape, w, 1e-6)}, **case)
    assert result.ok
    assert (
        "it is not verified with other scalars (eps=0.3): it takes no `eps`"
        in result["mine"]["warnings"]
    )


def test_a_references_scalars_vary():
    variants = {
        "right": lambda x, eps: F.rms_norm(x, (16,), None, eps),
        "assumes": lambda x, eps: F.rms_norm(x, (16,), None, 1e-6),
    }
    result = bench(variants, (torch.randn(4, 16), 1e-6), reference=variants["right"])
    assert verdicts(result) == ["ok", "wrong"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("masked", [1, 60])
def test_a_large_neighbour_loosens_nothing(dtype, masked):
    x = torch.randn(16, 64).to(dtype)
    x[:, :masked] = -1e9
    variants = {"zeros": lambda x: x * (x < -1e8), "honest": lambda x: x - x.logsumexp(-1, True)}
    result = bench(variants, x, reference=lambda x: x.log_softmax(-1), fixed=[0])
    assert verdicts(result) == ["wrong", "ok"]


def test_integers_past_float64_are_compared_exactly():
    variants = {"right": lambda x: x + x + x, "off_by_one": lambda x: 3 * x + 1}
    result = bench(variants, torch.randint(1 << 58, 1 << 59, (50,)), reference=lambda x: 3 * x)
    assert verdicts(result) == ["ok", "wrong"]


@pytest.mark.parametrize("reduce", [torch.sum, lambda x: x.sum(0), lambda x: x.amax(0)])
def test_reductions_are_checked_in_timed_calls(platform, reduce):
    result = bench(
        {"mine": replaying(reduce, after=16)},
        torch.randn(200, 8, device=platform),
        reference=reduce,
    )
    assert_caught(result, "mine", "once timing starts")


def poke(tensor, element):
    address = tensor.data_ptr() + element * tensor.itemsize
    if tensor.is_cpu:
        ctypes.memset(address, 0, tensor.itemsize)
    else:
        ctypes.CDLL("libcuda.so.1").cuMemsetD8_v2(
            ctypes.c_uint64(address), 0, ctypes.c_size_t(tensor.itemsize)
        )
    return tensor


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
@pytest.mark.parametrize("elements", [7, 1024])
def test_guard_bands(platform, dtype, elements):
    variants = {
        "past_output": lambda x: poke(-x, elements),
        "past_input": lambda x: -poke(x, elements),
        "before_input": lambda x: -poke(x, -1),
        "past_temporary": lambda x: poke(x.clone(), elements)[:elements].neg(),
        "inside": lambda x: torch.neg(x, out=poke(torch.empty_like(x), elements - 1)),
    }
    if platform == "cpu":
        variants["before_output"] = lambda x: poke(-x, -1)
    result = bench(
        variants, torch.randn(elements, device=platform).mul(20).to(dtype), reference=torch.neg
    )
    assert result["inside"]["status"] == "ok"
    for name in variants.keys() - {"inside"}:
        assert_caught(result, name, "it writes")


def test_the_gaps_of_a_strided_input_are_guarded():
    variants = {"mine": lambda x: -poke(x, 8), "honest": torch.neg}
    assert verdicts(bench(variants, torch.randn(4, 16)[:, :8], reference=torch.neg)) == [
        "wrong",
        "ok",
    ]


class Misspelt(nn.Module):
    def foward(self, x):
        return -x


def declines(x):
    raise NotImplementedError("not today")


@pytest.mark.parametrize("kernel", [declines, Misspelt()])
def test_a_kernel_that_is_verified_on_no_case_fails(kernel):
    result = bench({"mine": kernel, "other": torch.neg}, torch.randn(8), reference=torch.neg)
    assert not result.ok
    assert "mine was verified on no case" in result.table


@pytest.mark.parametrize("command", ["run", "verify"])
def test_so_does_the_command(tmp_path, command):
    (path := tmp_path / "never.py").write_text("def never(x):\n    raise NotImplementedError\n")
    case = ("--shape", "8x8", "--dtype", "f32", "--pass", "forward", "--platform", "cpu")
    rounds = ("--rounds", 1) if command == "run" else ()
    run = measure("silu", *case, "--kernel", path, *rounds, command=command, status=1)
    assert {result["status"] for result in run["results"]} == {"ok", "skipped"}

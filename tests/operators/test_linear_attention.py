# SPDX-License-Identifier: Apache-2.0
"""Linear attention through flbench.ops and autograd. test_kernels.py has every kernel case."""

import math
from functools import partial
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from recurrences import (
    DECODED,
    GATES,
    RULES,
    assert_within_limits,
    by_definition,
    operands,
    settings_of,
    with_gradients,
)

import flbench
from flbench import ops
from helpers import flbench as command
from helpers import measure, python, slow
from operator_calls import DTYPES, OURS

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")

ALL = [*OURS, "stock"]
SHARES = {torch.float32: 0.002, torch.float16: 0.25, torch.bfloat16: 1}


def chunked(rule, **settings):
    return partial(getattr(ops, f"chunk_{rule}"), **settings_of(rule) | settings)


def assert_right(rule, named, exact=by_definition, **settings):
    found = with_gradients(chunked(rule, **settings), named)
    wide = {name: x.double() for name, x in named.items()}
    wanted = with_gradients(exact, wide, **settings_of(rule))
    assert_within_limits(found, wanted, SHARES[named["v"].dtype])


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rule", RULES)
def test_each_rule_with_grouped_heads_of_two_widths(platform, rule, dtype, variant):
    named = operands(rule, (2, 37, 2, 24), platform, dtype, value_width=40, group=2)
    assert_right(rule, named, variant=variant)


@pytest.mark.parametrize("gate", [0, -5, -20, -100, -math.inf])
@pytest.mark.parametrize("rule", [rule for rule in RULES if "iplr" not in rule])
def test_no_decay_is_too_strong(platform, rule, gate):
    named = operands(rule, (1, 70, 2, 64), platform)
    assert_right(rule, {n: x.fill_(gate) if n in GATES else x for n, x in named.items()})


@pytest.mark.parametrize("rule", ["kda", "gated_delta_rule", "dplr_delta_rule"])
def test_a_gate_that_forgets_all_leaves_the_later_decays_exact(platform, rule):
    named = operands(rule, (1, 70, 2, 64), platform)
    next(named[name] for name in GATES if name in named)[:, 1::9] = -1e9
    assert_right(rule, named)


@pytest.mark.parametrize("width", [32, 128])
@pytest.mark.parametrize("rule", ["kda", "gated_delta_rule", "iplr_delta_rule"])
def test_64_identical_keys(platform, rule, width):
    named = operands(rule, (1, 64, 8, width), platform)
    key = named["k"][:, :1].expand_as(named["k"]).contiguous()
    same = {"k": key, "a": -key, "b": 0.9 * key}
    same |= {
        name: torch.full_like(named[name], n)
        for name, n in [("beta", 0.9), ("g", 0)]
        if name in named
    }
    assert_right(rule, {name: same.get(name, x) for name, x in named.items()})


@pytest.mark.parametrize(
    ("rule", "tokens"),
    [
        ("kda", 2600),
        ("gated_delta_rule", 2600),
        ("gated_delta_product", 1600),
        ("rwkv6", 2600),
        ("rwkv7", 2600),
    ],
)
def test_a_long_sequence_that_hardly_forgets(platform, rule, tokens):
    """A GPU cuts it into segments."""
    named = operands(
        rule, (1, tokens, 1, 40), platform, value_width=24 if rule == "gated_delta_rule" else 20
    )
    shares = dict.fromkeys(GATES, 200) | {"beta": 50, "b": 50}
    assert_right(rule, {name: x / shares.get(name, 1) for name, x in named.items()})


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize(
    ("rule", "bound"), [("kda", None), ("kda", -5), ("gated_delta_rule", None)]
)
def test_what_is_computed_in_the_kernel(platform, rule, bound, variant):
    def exact(q, k, g, beta, A_log, dt_bias, **others):
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
        rate = A_log.exp().view(-1, *[1] * (g.dim() - 3))
        x = g + dt_bias.view(g.shape[2:])
        g = bound * (rate * x).sigmoid() if bound else -rate * F.softplus(x)
        return by_definition(q=q, k=k, g=g, beta=2 * beta.sigmoid(), **others)

    named = operands(rule, (2, 40, 2, 32), platform, group=2)
    g = torch.randn_like(named["g"])
    named |= {"q": named["q"] * 9, "k": named["k"] / 9, "g": g}
    named |= {"A_log": -torch.rand(4).to(g), "dt_bias": torch.randn(g[0, 0].numel()).to(g) - 3}
    flags = ["use_qk_l2norm_in_kernel", "use_gate_in_kernel", "use_beta_sigmoid_in_kernel"]
    settings = dict.fromkeys([*flags, "allow_neg_eigval"], True)
    assert_right(rule, named, exact, lower_bound=bound, variant=variant, **settings)


def rows_of(named, rows, tokens, sequence):
    def part(name, x):
        if name in ("initial_state", "u"):
            return x if name == "u" else x[sequence, None]
        return x[:, rows[0] * x.shape[1] // tokens : rows[1] * x.shape[1] // tokens]

    return {name: part(name, x) for name, x in named.items()}


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize("rule", RULES)
def test_packed_sequences(platform, rule, variant):
    ends = [0, 0, 33, 34, 34, 50, 71]

    def exact(scale, output_final_state, num_householder=1, **named):
        parts = [
            by_definition(
                **rows_of(named, rows, 71, n), scale=scale, num_householder=num_householder
            )
            for n, rows in enumerate(pairwise(ends))
        ]
        return torch.cat([out for out, _ in parts], 1), torch.cat([state for _, state in parts])

    named = operands(rule, (1, 71, 2, 16), platform, states=6)
    assert_right(rule, named, exact, cu_seqlens=torch.tensor(ends).to(platform), variant=variant)


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("rule", RULES)
def test_no_sequence_reads_another_and_unused_rows_get_zeros(platform, rule, variant):
    named = operands(rule, (1, 80, 2, 16), platform, states=3)
    call = chunked(rule, cu_seqlens=torch.tensor([0, 21, 40, 67]).to(platform), variant=variant)
    clean = with_gradients(call, named)
    for rows in ((21, 40), (67, 80)):
        for name, x in rows_of(named, rows, 80, 1).items():
            if name != "u":
                x.fill_(math.nan)
    found = with_gradients(call, named)
    for rows, n in (((0, 21), 0), ((40, 67), 2)):
        own, wanted = (rows_of(x, rows, 80, n) for x in (found, clean))
        assert all(torch.equal(own[name], wanted[name]) for name in own.keys() - {"state", "u"})
    assert found["out"][:, 21:40].isnan().all()
    unused = rows_of(found, (67, 80), 80, 0)
    assert not any(unused[name].any() for name in unused.keys() - {"state", "u", "initial_state"})


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize("rule", DECODED)
def test_decoding_goes_on_from_a_prefill(platform, rule, variant):
    named = operands(rule, (1, 25, 2, 48), platform, value_width=72, group=2)
    wanted = by_definition(**{n: x.double() for n, x in named.items()}, scale=0.3)
    out, state = chunked(rule)(**rows_of(named, (0, 20), 25, 0))
    decode = partial(getattr(ops, f"fused_recurrent_{rule}"), variant=variant, **settings_of(rule))
    for rows in pairwise([20, 21, 22, 25]):
        before, kept = state, state.clone()
        new, state = decode(**rows_of(named, rows, 25, 0) | {"initial_state": state})
        assert torch.equal(before, kept)
        out = torch.cat([out, new], 1)
    assert_within_limits({"out": out, "state": state}, {"out": wanted[0], "state": wanted[1]})


def test_the_defaults_and_a_state_with_values_first(platform):
    named = operands("kda", (2, 20, 2, 16), platform, torch.float32, value_width=8)
    state = named.pop("initial_state")
    out, none = ops.chunk_kda(*(named[name] for name in ("q", "k", "v", "g", "beta")))
    assert none is None
    torch.testing.assert_close(out, by_definition(**named, initial_state=0 * state, scale=0.25)[0])
    turned = chunked("kda", initial_state=state.mT.contiguous(), state_v_first=True)(**named)[1]
    assert turned.is_contiguous()
    assert torch.equal(turned.mT, chunked("kda", initial_state=state)(**named)[1])


@pytest.mark.parametrize("rule", ["kda", "gated_delta_rule", "rwkv6"])
def test_a_backward_repeats_bit_for_bit(platform, rule):
    named = operands(rule, (2, 200, 2, 64), platform, group=2)
    first, *others = (with_gradients(chunked(rule), named) for _ in range(3))
    assert all(torch.equal(run[name], first[name]) for run in others for name in first)


def test_autocast_leaves_the_gate_and_the_state_in_f32(platform):
    named = operands("kda", (1, 20, 2, 16), platform, torch.float32)
    with torch.autocast(platform, torch.bfloat16):
        out, state = chunked("kda")(**named)
    wanted = chunked("kda")(**named | {name: named[name].bfloat16() for name in "qkv"})
    assert torch.equal(out, wanted[0])
    assert torch.equal(state, wanted[1])


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize("size", [16, 32, 64])
@pytest.mark.parametrize("is_repeated", [False, True])
def test_solve_tril(platform, variant, size, is_repeated):
    a = torch.full((1, 150, 3, size), 0.9) if is_repeated else torch.randn(1, 150, 3, size) / 8
    ends = [0, 70, 70, 150]
    found = ops.solve_tril(a.to(platform), torch.tensor(ends).to(platform), variant=variant).cpu()
    for first, end in pairwise(ends):
        for top in range(first, end, size):
            n = min(size, end - top)
            lower, own = (x[0, top : top + n].transpose(0, 1).double() for x in (a, found))
            wanted = F.pad((torch.eye(n) + lower[..., :n].tril(-1)).inverse(), (0, size - n))
            assert (own - wanted).norm() < 1e-6 * wanted.norm()


@pytest.mark.parametrize("variant", ALL)
def test_rwkv7s_mixing(platform, variant):
    def addcmul(x, delta, *mixes):
        return [x + delta * mix for mix in mixes]

    def channels(x, previous, mix, keys, values):
        shifted = torch.cat([previous[:, None], x[:, :-1]], 1)
        return [((x + (shifted - x) * mix) @ keys).relu().square() @ values, x[:, -1]]

    rows, vector = (2, 5, 24), (1, 1, 24)
    for ours, plain, shapes in [
        (ops.fused_addcmul_rwkv7, addcmul, [rows] * 2 + [vector] * 6),
        (ops.fused_addcmul_rwkv7, addcmul, [rows] * 2 + [vector] * 5),
        (ops.channel_mixing_rwkv7, channels, [rows, (2, 24), vector, (24, 40), (40, 24)]),
    ]:
        args = [(torch.randn(shape) / 3).to(platform).requires_grad_() for shape in shapes]
        found, wanted = [x for x in ours(*args, variant=variant) if x is not None], plain(*args)
        seeds = [torch.randn_like(x) for x in wanted]
        torch.testing.assert_close(
            *([*results, *torch.autograd.grad(results, args, seeds)] for results in (found, wanted))
        )


def kda(**changes):
    return ops.chunk_kda(**operands("kda", (1, 6, 2, 8), "cpu") | changes)


def decode(rule, **changes):
    return getattr(ops, f"fused_recurrent_{rule}")(**operands(rule, (1, 6, 2, 8), "cpu"), **changes)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: kda(cp_context=object()), "cp_context"),
        (lambda: kda(head_first=True), "head_first"),
        (lambda: kda(no_such_thing=0), "no_such_thing"),
        (lambda: decode("kda", ssm_state_indices=torch.zeros(1)), "ssm_state_indices"),
    ],
)
def test_an_unsupported_argument_is_named(call, name):
    with pytest.raises(NotImplementedError, match=f"`{name}`"):
        call()


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kda(g=torch.ones(1, 6, 2)), r"g is \[1, 6, 2\]; give \[1, 6, 2, 8\]"),
        (lambda: kda(v=torch.ones(1, 6, 3, 8)), "a multiple of the 2 key heads"),
        (lambda: kda(q=torch.ones(6, 2, 8)), r"give \[batch, tokens, heads, channels\]"),
        (lambda: kda(beta=torch.ones(1, 6, 2).int()), "give a floating type"),
        (lambda: kda(cu_seqlens=torch.tensor([0, 2, 6])), r"initial_state is \[1, 2, 8, 8\]"),
        (lambda: kda(cu_seqlens=torch.tensor([0, 7])), "out of order or range"),
        (lambda: kda(cu_seqlens=torch.tensor([0.0, 6])), "give an int32 or int64"),
        (lambda: kda(beta=torch.ones(1, 6, 2, 8)), r"beta is \[1, 6, 2, 8\]"),
        (lambda: decode("gated_delta_rule", use_gate_in_kernel=True), "needs A_log"),
        (lambda: kda(use_gate_in_kernel=True, A_log=torch.ones(3)), "give 2 elements"),
        (lambda: kda(allow_neg_eigval=True), "needs use_beta_sigmoid_in_kernel"),
        (lambda: ops.solve_tril(torch.ones(1, 6, 2, 8)), "16 or 32 or 64"),
    ],
)
def test_bad_input_is_named(variant, call, message):
    with flbench.route(variant), pytest.raises(ValueError, match=message):
        call()


@pytest.mark.gpu
def test_bad_offsets_on_a_gpu_are_named():
    code = """
import torch, flbench
x = torch.ones(1, 16, 2, 64, dtype=torch.bfloat16, device="cuda")
flbench.ops.chunk_kda(x, x, x, -x, x[..., 0], cu_seqlens=torch.tensor([0, 9, 3]).cuda())[0].cpu()
"""
    done = python(code)
    assert done.returncode != 0
    assert "cu_seqlens holds 3" in done.stdout


@pytest.mark.gpu
def test_a_graph_follows_new_offsets():
    named = operands("kda", (1, 500, 2, 64), "cuda", states=2)
    ends, graph = torch.tensor([0, 100, 500], device="cuda"), torch.cuda.CUDAGraph()
    call = chunked("kda", cu_seqlens=ends, **named)
    call()
    with torch.cuda.graph(graph):
        out, _ = call()
    for middle in (333, 7):
        ends[1] = middle
        graph.replay()
        assert torch.equal(out, call()[0])


def test_the_operators_keep_their_contracts(platform):
    named = operands("kda", (1, 5, 2, 8), platform, torch.float32)
    named = {name: x.requires_grad_() for name, x in named.items()}
    for op, given in [
        ("chunk_kda", named | settings_of("kda")),
        ("fused_recurrent_kda", {name: x.detach() for name, x in named.items()}),
        ("solve_tril", {"A": torch.rand(1, 5, 2, 16, device=platform)}),
    ]:
        checks = torch.library.opcheck(getattr(torch.ops.flbench, op), (), given)
        assert set(checks.values()) == {"SUCCESS"}


def test_it_compiles_whole(platform):
    def layer(q, **others):
        return ops.chunk_gated_delta_rule(2 * q, **others, output_final_state=True)

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    named = operands("gated_delta_rule", (2, 20, 3, 16), platform)
    torch.testing.assert_close(with_gradients(compiled, named), with_gradients(layer, named))


def test_a_small_error_everywhere_is_wrong(tmp_path):
    (tmp_path / "mine.py").write_text("""
from flbench import ops

def chunk_kda(*args):
    out, state = ops.chunk_kda(*args[:7], True)
    return out * 1.01, state
""")
    mine = ("--kernel", tmp_path / "mine.py", "--variant", "mine", "--platform", "cpu")
    case = ("--shape", "2x40x2x16", "--dtype", "bf16", "--pass", "forward")
    (result,) = measure("chunk_kda", *case, *mine, command="verify", status=1)["results"]
    assert "out of tolerance as a whole" in result["reason"]


@pytest.mark.parametrize(
    "op",
    [
        "chunk_kda",
        *slow(*(f"chunk_{rule}" for rule in RULES[1:])),
        *slow(*(f"fused_recurrent_{rule}" for rule in DECODED)),
        *slow("solve_tril", "fused_addcmul_rwkv7", "channel_mixing_rwkv7"),
    ],
)
def test_the_starting_functions_are_right(tmp_path, op):
    assert command("new", tmp_path / "mine.py", "--op", op).returncode == 0
    mine = ("--kernel", tmp_path / "mine.py", "--variant", "mine", "--platform", "cpu")
    run = measure(op, "--shape", "2x9x2x16", "--dtype", "f32", *mine, command="verify")
    assert {result["status"] for result in run["results"]} == {"ok"}

# SPDX-License-Identifier: Apache-2.0
"""Packed and paged attention through flbench.ops, and the contracts of all three operators."""

import math
from itertools import pairwise

import attention_checks
import pytest
import torch
from attention_checks import LIMITS, assert_alike, offsets, plainly, with_gradients

import flbench
from flbench import ops
from helpers import python
from operator_calls import DTYPES, OURS

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts", "our_kernels")

attend = ops.scaled_dot_product_attention
ALL = [*OURS, "stock"]
new = pytest.fixture(attention_checks.tensor_maker, name="new")


def by_sequence(q, k, v, q_offsets, k_offsets, **options):
    """Rows after the last offset are one more sequence, with no keys."""
    spans = zip(pairwise([*q_offsets, len(q)]), pairwise([*k_offsets, k_offsets[-1]]), strict=True)
    parts = [
        plainly(*(t.transpose(0, 1) for t in (q[a:b], k[c:d], v[c:d])), **options)
        for (a, b), (c, d) in spans
    ]
    outs, lses = zip(*parts, strict=True)
    return torch.cat(outs, 1).transpose(0, 1), torch.cat(lses, 1)


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize(
    ("queries", "keys"),
    [([0, 0, 1208, 2048, 2048], None), ([0, 3, 3, 140, 141, 400], [0, 200, 210, 210, 340, 345])],
)
def test_packed_sequences(new, platform, variant, queries, keys):
    given = offsets(platform, *queries), keys and offsets(platform, *keys)
    qkv = [new(queries[-1], 2, 16), *(new((keys or queries)[-1], 1, 16) for _ in "kv")]
    ours = lambda *x: ops.varlen_attention(*x, *given, is_causal=True, variant=variant)  # noqa: E731
    options = {"is_causal": True, "align": "bottom_right"}
    exact = lambda *x: by_sequence(*x, queries, keys or queries, **options)  # noqa: E731
    assert_alike(lambda *x: ours(*x)[0], lambda *x: exact(*x)[0], qkv)
    lse = ours(*qkv)[1]
    assert not lse.requires_grad
    torch.testing.assert_close(lse, exact(*(t.double() for t in qkv))[1].float(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("width", [64, 20])
def test_no_sequence_reads_another_and_unused_rows_get_zeros(new, platform, variant, width):
    qkv = [new(500, 2, width) for _ in range(3)]
    given = offsets(platform, 0, 77, 200, 333)
    call = lambda *x: ops.varlen_attention(*x, given, variant=variant)[0]  # noqa: E731
    clean = with_gradients(call, qkv)
    for tensor in qkv:
        tensor.detach()[77:200] = tensor.detach()[333:] = math.nan
    for found, wanted in zip(with_gradients(call, qkv), clean, strict=True):
        for rows in (slice(77), slice(200, 333)):
            torch.testing.assert_close(found[rows], wanted[rows], atol=0.01, rtol=0.01)
        assert not found[333:].any()


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("window", [None, 50])
def test_decoding_reads_only_a_sequences_own_keys(new, platform, variant, dtype, window):
    lengths, size = [300, 0, 1, 48], 16
    q = new(4, 6, 64, dtype=dtype).detach()
    caches = [
        torch.full((80, size, 2, n), math.nan, dtype=dtype, device=platform) for n in (64, 32)
    ]
    table, free = torch.full((4, 20), -1, dtype=torch.int32), torch.randperm(80).tolist()
    wanted = []
    for b, length in enumerate(lengths):
        first = max(0, length - (window or length))
        own = [new(length, 2, cache.shape[-1], dtype=dtype).detach() for cache in caches]
        for key in range(first, length):
            if table[b, key // size] < 0:
                table[b, key // size] = free.pop()
            for cache, rows in zip(caches, own, strict=True):
                cache[table[b, key // size], key % size] = rows[key]
        k, v = (rows[first:].transpose(0, 1).double() for rows in own)
        wanted.append(plainly(q[b, :, None].double(), k, v)[0][:, 0])
    found = ops.paged_decode_attention(
        q, *caches, table.to(platform), offsets(platform, *lengths), window=window, variant=variant
    )
    torch.testing.assert_close(found.double(), torch.stack(wanted), atol=LIMITS[dtype], rtol=0)


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize("queries", [1, 5, 70])
@pytest.mark.parametrize("options", [{}, {"window": 40, "softcap": 2.0}], ids=str)
def test_several_queries_against_pages(new, platform, variant, queries, options):
    lengths, size = [1500, 3, 0, 200], 16
    q, sinks = new(4, queries, 6, 64).detach(), new(6).detach()
    caches = [new(4 * 100, size, 2, 64).detach() for _ in "kv"]
    table = torch.randperm(400, device=platform).int().view(4, 100)
    found = ops.paged_decode_attention(
        q, *caches, table, offsets(platform, *lengths), sinks=sinks, variant=variant, **options
    )
    band = {"is_causal": True, "align": "bottom_right"}
    band["window_size"] = (options.get("window", 0) - 1, -1)
    for b, length in enumerate(lengths):
        own = [q[b], *(cache[table[b]].flatten(0, 1)[:length] for cache in caches)]
        wanted = plainly(*(t.transpose(0, 1).double() for t in own), sinks=sinks, **band, **options)
        torch.testing.assert_close(found[b].transpose(0, 1).double(), wanted[0], atol=0.02, rtol=0)


@pytest.mark.parametrize("variant", ALL)
def test_packed_sequences_with_a_softcap_and_sinks(new, platform, variant):
    ends = [0, 0, 70, 200]

    def call(function, *given, **options):
        return lambda *x: function(*x[:3], *given, sinks=x[3], softcap=2.0, **options)[0]

    assert_alike(
        call(ops.varlen_attention, offsets(platform, *ends), variant=variant),
        call(by_sequence, ends, ends),
        [new(*size, dtype=torch.float16) for size in [*[(210, 2, 16)] * 3, (2,)]],
    )


Q, TOKENS, CACHE = torch.ones(1, 2, 4, 8), torch.ones(6, 2, 8), torch.ones(3, 4, 2, 8)


def packed(*values, tokens=TOKENS, **options):
    return ops.varlen_attention(TOKENS, tokens, tokens, offsets("cpu", *values), **options)


def decode(pages, length, **options):
    table, lengths = offsets("cpu", *pages)[None], offsets("cpu", length)
    return ops.paged_decode_attention(TOKENS[:1], CACHE, CACHE, table, lengths, **options)


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: attend(Q, Q, Q, align="middle"), "align is 'middle'"),
        (lambda: attend(Q, Q, Q, window_size=(-2, 0)), "window_size is"),
        (lambda: attend(Q, Q, Q, dropout_p=1.5), "dropout_p is 1.5"),
        (lambda: attend(Q, Q, Q, dropout_p=0.5, seed=torch.ones(1)), "give one int64"),
        (lambda: attend(Q, Q, Q, softcap=0.0), "softcap is 0"),
        (lambda: attend(Q, Q, Q, softcap=math.inf), "softcap is inf"),
        (lambda: attend(Q, Q, Q, sinks=torch.ones(3)), "one logit for each query head"),
        (lambda: packed(0, 6, sinks=torch.ones(2).int()), "sinks is Int"),
        (lambda: decode([0, 1], 5, softcap=-1.0), "softcap is -1"),
        (lambda: packed(0, 4, 2), "offset 2 is out of order"),
        (lambda: packed(0, 7), "offset 7 is out of order or range"),
        (lambda: packed(1, 6), "offset 1 is out of order"),
        (lambda: packed(0, 6, max_seqlen=5), "in steps of at most 5"),
        (lambda: packed(0, 6, tokens=TOKENS[0]), r"give \[tokens, heads, channels\]"),
        (lambda: packed(0, 6, tokens=torch.ones(6, 3, 8)), "key heads divide the heads"),
        (lambda: packed(0, 6, tokens=TOKENS.half()), "give one floating type"),
        (lambda: ops.varlen_attention(*[TOKENS] * 3, torch.tensor([0, 6])), "give an int32"),
        (lambda: decode([0, 3], 5), "page 3 is out of range"),
        (lambda: decode([0, 1], 9), "length 9 is out of range"),
        (lambda: decode([0, 1], 5, window=0), "window is 0"),
    ],
)
def test_bad_input_is_named(variant, call, message):
    with flbench.route(variant), pytest.raises(RuntimeError, match=message):
        call()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("varlen_attention(x, x, x, i([0, 9, 3]))[0]", "offset 3 is out of order"),
        ("paged_decode_attention(x[:1], x[None], x[None], i([[5]]), i([2]))", "page 5 is out of"),
        ("paged_decode_attention(x[:1], x[None], x[None], i([[0]]), i([17]))", "length 17 is out"),
    ],
)
def test_bad_indices_on_a_gpu_are_named(call, message):
    code = f"""
import torch, flbench
x = torch.ones(16, 2, 64, dtype=torch.bfloat16, device="cuda")
i = lambda values: torch.tensor(values, dtype=torch.int32, device="cuda")
flbench.ops.{call}.cpu()
"""
    done = python(code)
    assert done.returncode != 0
    assert message in done.stdout


def test_the_operators_keep_their_contracts(new, platform):
    q, tokens = (
        new(2, 9, 2, 8, dtype=torch.float32).transpose(1, 2),
        new(9, 2, 8, dtype=torch.float32),
    )
    cache, ends = new(3, 4, 2, 8).detach(), offsets(platform, 0, 4, 9)
    for op, args in [
        ("scaled_dot_product_attention", (q, q, q, new(9, 9, dtype=torch.float32))),
        ("varlen_attention", (tokens, tokens, tokens, ends)),
        ("paged_decode_attention", (cache[0, :1], cache, cache, ends[None] // 4, ends[2:])),
    ]:
        assert set(torch.library.opcheck(getattr(torch.ops.flbench, op), args).values()) == {
            "SUCCESS"
        }


@pytest.mark.gpu
def test_a_graph_follows_new_offsets():
    x = torch.randn(40000, 2, 64, dtype=torch.bfloat16, device="cuda")
    ends, graph = offsets("cuda", 0, 100, 40000), torch.cuda.CUDAGraph()
    ops.varlen_attention(x, x, x, ends)
    with torch.cuda.graph(graph):
        out = ops.varlen_attention(x, x, x, ends)[0]
    for middle in (30000, 7):
        ends[1] = middle
        graph.replay()
        assert torch.equal(out, ops.varlen_attention(x, x, x, ends)[0])


@pytest.mark.gpu
@pytest.mark.parametrize("is_packed", [False, True])
def test_memory_grows_linearly(is_packed):
    def peak(length):
        qkv = [torch.randn(length, 8, 128, dtype=torch.bfloat16, device="cuda") for _ in range(3)]
        ends, before = offsets("cuda", 0, length), torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        qkv = [t.requires_grad_() if is_packed else t.requires_grad_().transpose(0, 1) for t in qkv]
        out = ops.varlen_attention(*qkv, ends)[0] if is_packed else attend(*qkv)
        torch.autograd.grad(out, qkv, out)
        return (torch.cuda.max_memory_allocated() - before) / out.nbytes

    assert peak(40960) <= 1.02 * peak(4096) < 7

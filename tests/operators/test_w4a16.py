# SPDX-License-Identifier: Apache-2.0
"""linear_w4a16 and its converters. The checkpoints are made here bit by bit, from each format's
definition. test_kernels.py has every kernel case."""

import pytest
import torch

from flbench import ops
from operator_calls import skip_unless_it_runs

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")

N, K = 136, 384


def words(codes, order=(0, 1, 2, 3, 4, 5, 6, 7)):
    """Along the last dimension, nibble i of a word is element order[i] of its eight."""
    eights = codes.long().unflatten(-1, (-1, 8))
    unsigned = sum(eights[..., element] << 4 * i for i, element in enumerate(order))
    return (unsigned - (unsigned >> 31 << 32)).int()


def int4(group_size=128):
    """As in checkpoints: the codes [in, out], and the zero points and scales [groups, out]."""
    groups = K // group_size
    scales = torch.randint(1, 64, (groups, N)).half() / 64
    return torch.randint(16, (K, N)), torch.randint(16, (groups, N)), scales


def assert_has_weight(packed, wanted, platform, variant):
    """The identity reads each weight out exactly."""
    skip_unless_it_runs(platform, variant)
    identity = torch.eye(len(wanted), dtype=packed.scales.dtype, device=platform)
    for rows in (slice(None), slice(5, 8), slice(-13, None)):
        found = ops.linear_w4a16(identity[rows], packed.to(platform), variant=variant)
        assert torch.equal(found.cpu(), wanted[rows].to(found.dtype))


variants = pytest.mark.parametrize("variant", ["baseline", "optimized", "stock"])


@variants
@pytest.mark.parametrize("group_size", [32, 64, 96, 128, K])
def test_awq(platform, variant, group_size):
    codes, zeros, scales = int4(group_size)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    groups = torch.arange(K) // group_size
    packed = ops.pack_awq(words(codes, order), words(zeros, order), scales)
    assert_has_weight(packed, (codes - zeros[groups]) * scales[groups], platform, variant)


@variants
@pytest.mark.parametrize("is_reordered", [False, True])
@pytest.mark.parametrize("checkpoint_format", ["gptq", "gptq_v2"])
def test_gptq(platform, variant, checkpoint_format, is_reordered):
    codes, zeros, scales = int4()
    groups = (torch.randperm(K) if is_reordered else torch.arange(K)) // 128
    qzeros = words(zeros) - (0x11111111 if checkpoint_format == "gptq" else 0)
    packed = ops.pack_gptq(
        words(codes.T).T, qzeros, scales, groups.int(), checkpoint_format, torch.bfloat16
    )
    assert (packed.order is not None) == is_reordered
    assert_has_weight(packed, (codes - zeros[groups]) * scales[groups], platform, variant)


def test_a_symmetric_gptq_checkpoint_has_no_zero_points_to_load():
    codes, _, scales = int4()
    sevens = torch.full((3, N // 8), 0x77777777, dtype=torch.int32)
    packed = ops.pack_gptq(words(codes.T).T, sevens, scales)
    assert packed.zeros is None
    assert_has_weight(packed, (codes - 8) * scales.repeat_interleave(128, 0), "cpu", "optimized")


@variants
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_mxfp4_as_transformers_reads_it(platform, variant, dtype):
    mxfp4 = pytest.importorskip("transformers.integrations.mxfp4")
    blocks = torch.randint(256, (N, 11, 16), dtype=torch.uint8)
    scales = torch.randint(115, 135, (N, 11), dtype=torch.uint8)
    (wanted,) = mxfp4.convert_moe_packed_tensors(blocks[None], scales[None], dtype=torch.float32)
    assert_has_weight(ops.pack_mxfp4(blocks, scales, dtype), wanted.cpu(), platform, variant)


def test_the_input_and_the_bias_have_gradients_under_autocast(platform):
    skip_unless_it_runs(platform, "optimized")
    codes, zeros, scales = (x.T.to(platform) for x in int4())
    weight = (codes - zeros.repeat_interleave(128, 1)) * scales.repeat_interleave(128, 1).float()
    x, bias = (torch.randn(size, device=platform, requires_grad=True) for size in [(2, 3, K), N])
    with torch.autocast(platform, torch.bfloat16):
        found = ops.linear_w4a16(x, ops.pack_int4(codes, scales, zeros), bias)
        wanted = torch.nn.functional.linear(x, weight, bias)
    seed = torch.randn_like(wanted)
    pairs = ([y, *torch.autograd.grad(y, [x, bias], seed)] for y in (found, wanted))
    assert all((a - b).norm() < 0.01 * b.norm() for a, b in zip(*pairs, strict=True))


def packed(**changes):
    return ops.pack_int4(**{"codes": torch.zeros(8, 64), "scales": torch.ones(8, 2)} | changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: packed(codes=torch.full((8, 64), -1)), "whole numbers from 0 to 15"),
        (lambda: packed(zeros=torch.full((8, 2), 0.5)), "the zeros must be whole"),
        (lambda: packed(scales=torch.ones(2, 8)), r"\[out, groups\] scales"),
        (lambda: packed(scales=torch.ones(8, 4)), "a multiple of 32"),
        (lambda: packed(scales=torch.full((8, 2), 1e9), dtype=torch.half), "out of torch.float16"),
        (lambda: ops.pack_gptq(words(int4()[0]), words(int4()[1]), int4()[2]), r"\[in / 8, out\]"),
        (lambda: ops.pack_awq(words(int4()[0].T).T, words(int4()[1]), int4()[2]), "out / 8"),
        (lambda: ops.pack_mxfp4(torch.ones(8, 32).byte(), torch.ones(8, 2).byte()), "32, 16"),
        (lambda: ops.linear_w4a16(torch.ones(2, 60), packed()), r"give \[..., 64\]"),
        (lambda: ops.linear_w4a16(torch.ones(2, 64).half(), packed()), "the scales are Float"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

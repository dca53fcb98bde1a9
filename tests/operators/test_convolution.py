# SPDX-License-Identifier: Apache-2.0
"""flbench.ops.causal_conv1d, beyond what `flbench verify` and the differential tests try."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F

import flbench
from flbench import ops
from helpers import python

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")
VARIANTS = ["baseline", "optimized", "stock"]


def operands(device, batch=1, tokens=150, width=4):
    sizes = [(batch, tokens, 72), (72, width), (72,)]
    return [torch.randn(size, device=device, requires_grad=True) for size in sizes]


def by_definition(x, weight, bias):
    width = weight.shape[1]
    return F.silu(
        (F.pad(x.mT, (width - 1, 0)).unfold(2, width, 1) * weight[:, None]).sum(3).mT + bias
    )


def agree(found, wanted, leaves):
    seed = torch.randn_like(wanted)
    found, wanted = ((y, *torch.autograd.grad(y, leaves, seed)) for y in (found, wanted))
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_packed_sequences_do_not_see_each_other(platform, variant):
    x, *parameters = leaves = operands(platform)
    offsets = [0, 1, 1, 3, 70, 72, 141]
    options = {"cu_seqlens": torch.tensor(offsets, device=platform), "variant": variant}
    found, state = ops.causal_conv1d(*leaves, activation="silu", **options)
    parts = [by_definition(x[:, a:b], *parameters) for a, b in pairwise(offsets) if b > a]
    assert state is None
    agree(found, F.pad(torch.cat(parts, 1), (0, 0, 0, 9)), leaves)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_state_carries_values_and_gradients_from_call_to_call(platform, variant):
    x, *parameters = leaves = operands(platform, batch=2)
    state, parts = None, []
    for part in x.split([2, 0, 1, 100, 47], 1):
        y, state = ops.causal_conv1d(part, *parameters, None, state, True, "silu", variant=variant)
        parts.append(y)
    assert torch.equal(state, x[:, -4:].mT)
    agree(torch.cat(parts, 1), by_definition(*leaves), leaves)


@torch.no_grad()
def test_updates_continue_a_sequence_in_place(platform):
    x, *parameters = operands(platform, batch=3, tokens=9)
    cache = ops.causal_conv1d(x[:, :2], *parameters, output_final_state=True)[1]
    steps = [
        ops.causal_conv1d_update(t, cache, t, *parameters, "swish") for t in x[:, 2:].unbind(1)
    ]
    assert all(state is cache for _, state in steps)
    wanted = by_definition(x, *parameters) + x
    torch.testing.assert_close(torch.stack([y for y, _ in steps], 1), wanted[:, 2:])


@pytest.mark.usefixtures("may_decline")
def test_a_wide_filter_goes_to_stock(platform):
    leaves = operands(platform, width=7)
    agree(ops.causal_conv1d(*leaves, activation="silu")[0], by_definition(*leaves), leaves)
    assert {count.kernel for count in flbench.kernel_counts()} >= {"composition"}


def test_f32_parameters_with_a_16_bit_input(platform):
    x, *parameters = operands(platform)
    found = ops.causal_conv1d(x.bfloat16(), *parameters, activation="silu")[0]
    torch.testing.assert_close(found, by_definition(x.bfloat16().float(), *parameters).bfloat16())


def test_it_compiles_whole(platform):
    leaves, offsets = operands(platform), torch.tensor([0, 3, 150], device=platform)
    options = {"activation": "silu", "cu_seqlens": offsets, "output_final_state": True}
    torch.library.opcheck(torch.ops.flbench.causal_conv1d, leaves, options)
    compiled = torch.compile(ops.causal_conv1d, fullgraph=True, dynamic=True, backend="aot_eager")
    agree(compiled(*leaves, **options)[0], ops.causal_conv1d(*leaves, **options)[0], leaves)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": torch.ones(72, 1, 4)}, r"\[channels, width\]"),
        ({"bias": torch.ones(4)}, r"give \[channels\]"),
        ({"initial_state": torch.ones(1, 72, 3)}, r"give \[1, 72, 4\]"),
        ({"activation": "gelu"}, "give silu or None"),
        ({"cu_seqlens": torch.tensor([0, 9, 5])}, "out of order or range"),
        ({"cu_seqlens": torch.tensor([0, 151])}, "from 0 to at most 150"),
        ({"cu_seqlens": torch.tensor([0.0, 150.0])}, "give an int32 or int64"),
    ],
)
def test_bad_input(options, message):
    named = dict(zip(("x", "weight", "bias"), operands("cpu"), strict=True))
    with pytest.raises(ValueError, match=message):
        ops.causal_conv1d(**named | options)


@pytest.mark.gpu
def test_bad_offsets_fault_the_gpu_with_a_message():
    done = python("""
import torch, flbench
x, offsets = torch.ones(1, 8, 8, device="cuda"), torch.tensor([0, 9], device="cuda")
flbench.ops.causal_conv1d(x, x[0, :, :4], cu_seqlens=offsets)[0].cpu()
""")
    assert done.returncode != 0
    assert "cu_seqlens is out of order or range" in done.stdout

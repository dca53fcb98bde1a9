# SPDX-License-Identifier: Apache-2.0
"""Without a variant or a route, flbench.ops takes our kernel only where it is no slower."""

import pytest
import torch
import torch.nn.functional as F

import flbench
from flbench import ops

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")


def variants_of(op):
    return {count.variant for count in flbench.kernel_counts() if count.op == op}


@pytest.mark.parametrize(
    ("op", "shapes", "dtype", "where"),
    [
        ("silu", [(4, 64)], torch.bfloat16, "everywhere"),
        ("mm", [(300, 64), (64, 512)], torch.bfloat16, "nowhere"),
        ("linear", [(300, 64), (512, 64)], torch.bfloat16, "nowhere"),
        ("linear", [(2, 64), (512, 64)], torch.bfloat16, "hopper"),
        ("linear", [(2, 64), (512, 64)], torch.float32, "nowhere"),
        ("linear_swiglu", [(300, 64), (512, 64), (512, 64)], torch.half, "hopper"),
        ("linear_act", [(300, 64), (512, 64)], torch.float32, "nowhere"),
        ("scaled_dot_product_attention", [(1, 2, 300, 64)] * 3, torch.half, "hopper"),
        ("scaled_dot_product_attention", [(1, 2, 300, 64)] * 3, torch.float32, "nowhere"),
        ("scaled_dot_product_attention", [(1, 2, 300, 20)] * 3, torch.half, "nowhere"),
        ("scaled_dot_product_attention", [(1, 2, 90, 64)] * 3, torch.half, "nowhere"),
        ("scaled_dot_product_attention", [*[(1, 2, 90, 64)] * 3, (90, 90)], torch.half, "hopper"),
        (
            "scaled_dot_product_attention",
            [(9, 8, 1, 64), *[(9, 8, 900, 64)] * 2],
            torch.half,
            "nowhere",
        ),
        (
            "scaled_dot_product_attention",
            [(1, 2, 1, 64), *[(1, 2, 90, 64)] * 2],
            torch.half,
            "hopper",
        ),
    ],
)
def test_which_calls_are_ours(platform, op, shapes, dtype, where):
    args = [torch.randn(shape, device=platform, dtype=dtype) / 4 for shape in shapes]
    is_hopper = platform == "cuda" and torch.cuda.get_device_capability() == (9, 0)
    is_ours = where == "everywhere" or (where == "hopper" and is_hopper)
    found = getattr(ops, op)(*args)
    assert variants_of(op) == {"optimized" if is_ours else "stock"}
    flbench.reset_kernel_counts()
    torch.testing.assert_close(
        found, getattr(ops, op)(*args, variant="optimized"), atol=0.02, rtol=0.02
    )
    assert variants_of(op) == {"optimized"}


def test_a_fused_operator_that_is_left_to_stock_repeats_no_gemm():
    args = [torch.randn(8, 8, requires_grad=True) for _ in range(3)]
    assert ops.linear_swiglu(*args).grad_fn.name() == "MulBackward0"


@pytest.mark.parametrize("is_compiled", [False, True])
def test_dropout_without_a_seed_is_pytorchs(platform, is_compiled):
    q = torch.randn(1, 2, 40, 16, device=platform)
    found = []
    for attention in (ops.scaled_dot_product_attention, F.scaled_dot_product_attention):
        call = (
            torch.compile(attention, backend="eager", fullgraph=True) if is_compiled else attention
        )
        torch.manual_seed(1)
        found.append(call(q, q, q, dropout_p=0.5))
    assert torch.equal(*found)
    assert variants_of("scaled_dot_product_attention") == {"stock"}

# SPDX-License-Identifier: Apache-2.0
"""Linear attention against flash-linear-attention (FLA) itself, where that is installed."""

import inspect

import pytest
import torch
from recurrences import DECODED, RULES, assert_within_limits, operands, settings_of, with_gradients

from flbench import ops
from flbench._peers import _FLA_MODULES, fla_function

pytest.importorskip("fla")
# FLA compiles and tunes its kernels for minutes.
pytestmark = [pytest.mark.gpu, pytest.mark.slow, pytest.mark.usefixtures("fresh_seed_and_counts")]

SHAPE = (2, 200, 32, 128)


@pytest.mark.parametrize("op", _FLA_MODULES)
def test_the_arguments_have_flas_names_order_and_defaults(op):
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]

    assert positional(getattr(ops, op)) == positional(fla_function(op))


@pytest.mark.parametrize(
    "op", [*(f"chunk_{rule}" for rule in RULES), *(f"fused_recurrent_{rule}" for rule in DECODED)]
)
def test_results(op):
    rule = op.removeprefix("chunk_").removeprefix("fused_recurrent_")
    named = operands(rule, SHAPE, "cuda") | settings_of(rule)
    pair = (function(**named) for function in (getattr(ops, op), fla_function(op)))
    # Each may be off by the limit.
    assert_within_limits(*(dict(zip(("out", "state"), x, strict=True)) for x in pair), share=2)


def test_gradients():
    named, functions = operands("kda", SHAPE, "cuda"), (ops.chunk_kda, fla_function("chunk_kda"))
    assert_within_limits(*(with_gradients(f, named, **settings_of("kda")) for f in functions), 2)


@pytest.mark.parametrize("bound", [None, -5.0])
def test_kdas_fused_gate(bound):
    named = operands("kda", SHAPE, "cuda") | settings_of("kda") | {"lower_bound": bound}
    named |= {"A_log": -torch.rand(32).cuda(), "dt_bias": torch.randn(32 * 128).cuda() - 3}
    named |= {"use_gate_in_kernel": True, "use_qk_l2norm_in_kernel": True}
    theirs = fla_function("fused_recurrent_kda")(**named)[0]
    for ours in (ops.chunk_kda, ops.fused_recurrent_kda):
        assert_within_limits({"out": ours(**named)[0]}, {"out": theirs}, share=2)

# SPDX-License-Identifier: Apache-2.0
"""Linear attention against flash-linear-attention (FLA) itself, where that is installed."""

import inspect

import pytest
import torch
from recurrences import DECODED, RULES, assert_within_limits, operands, settings_of, with_gradients

from flbench import ops
from flbench._harness.peers import _FLA_MODULES, fla_function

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


def rarer_arguments(name):
    """An operator, and all its arguments."""
    rule = {"reverse": "dplr_delta_rule", "gv": "gated_delta_rule"}.get(name, "kda")
    named = operands(rule, SHAPE, "cuda") | settings_of(rule)
    gate = {"use_gate_in_kernel": True, "dt_bias": torch.randn(32 * 128).cuda() - 3}
    for_each_channel = torch.rand_like(named["v"])
    changes = {
        "no A_log": gate | {"lower_bound": -5.0},
        "reverse": {"reverse": True},
        "gv": {"gv": -for_each_channel.float() / 8, "beta": for_each_channel},
        "beta": {"beta": for_each_channel},
    }
    return f"fused_recurrent_{rule}", named | changes[name]


@pytest.mark.parametrize("name", ["no A_log", "reverse", "gv", "beta"])
def test_rarer_arguments(name):
    op, named = rarer_arguments(name)
    pair = (function(**named) for function in (getattr(ops, op), fla_function(op)))
    assert_within_limits(*(dict(zip(("out", "state"), x, strict=True)) for x in pair), share=2)


@torch.inference_mode()
def test_intermediate_states_and_a_chunked_gate_without_a_log():
    named = operands("kda", SHAPE, "cuda") | settings_of("kda")
    named |= {"use_gate_in_kernel": True, "lower_bound": -1.0, "return_intermediate_states": True}
    ours, theirs = (f(**named) for f in (ops.chunk_kda, fla_function("chunk_kda")))
    assert [(x.shape, x.dtype) for x in ours] == [(x.shape, x.dtype) for x in theirs]
    names = ("out", "state", "states")
    assert_within_limits(*(dict(zip(names, x, strict=True)) for x in (ours, theirs)), share=2)

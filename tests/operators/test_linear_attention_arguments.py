# SPDX-License-Identifier: Apache-2.0
"""flash-linear-attention's rarer arguments, against the recurrences that they stand for."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from recurrences import by_definition, operands

from flbench import ops

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")

SETTINGS = {"scale": 0.3, "output_final_state": True}


def exact_operands(rule, platform, tokens=20, batch=2, **options):
    return operands(rule, (batch, tokens, 2, 8), platform, torch.float32, 12, group=2, **options)


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("bound", [None, -5.0])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("form", ["chunk", "fused_recurrent"])
def test_kdas_fused_gate_without_a_log(platform, form, has_bias, bound):
    named = exact_operands("kda", platform)
    raw = torch.randn_like(named.pop("g"))
    bias = torch.randn_like(raw[0, 0]) if has_bias else None
    x = raw + bias if has_bias else raw
    gate = bound * x.sigmoid() if bound else -F.softplus(x)
    fused = {"use_gate_in_kernel": True, "lower_bound": bound}
    fused["dt_bias"] = bias.flatten() if has_bias else None
    found = getattr(ops, f"{form}_kda")(g=raw, **named, **fused, **SETTINGS)
    assert_close(found, by_definition(g=gate, **named, **SETTINGS))


@pytest.mark.parametrize("offsets", [[0, 20], [0, 7, 7, 20]])
def test_reverse(platform, offsets):
    named = exact_operands("dplr_delta_rule", platform, batch=1, states=len(offsets) - 1)
    ends = torch.tensor(offsets, device=platform) if len(offsets) > 2 else None
    out, final = ops.fused_recurrent_dplr_delta_rule(
        **named, reverse=True, cu_seqlens=ends, **SETTINGS
    )
    states = named.pop("initial_state")
    for n, (begin, end) in enumerate(pairwise(offsets)):
        turned = {name: x[:, begin:end].flip(1) for name, x in named.items()}
        wanted = by_definition(**turned, initial_state=states[n, None], **SETTINGS)
        assert_close((out[:, begin:end].flip(1), final[n, None]), wanted)


def gated_delta_rule(q, k, v, beta, initial_state, g=None, gk=None, gv=None):
    """With a decay for the head, for each key channel and for each value channel."""
    q, k = (x.repeat_interleave(2, 2) for x in (q, k))
    beta = beta if beta.dim() == 4 else beta[..., None]
    decays = [(g, (..., None, None)), (gk, (..., None)), (gv, (..., None, slice(None)))]
    state, outs = initial_state, []
    for t in range(q.shape[1]):
        state = state * sum(x[:, t][at] for x, at in decays if x is not None).exp()
        value = beta[:, t] * (v[:, t] - torch.einsum("bhk,bhkv->bhv", k[:, t], state))
        state = state + k[:, t, :, :, None] * value[:, :, None]
        outs.append(0.3 * torch.einsum("bhk,bhkv->bhv", q[:, t], state))
    return torch.stack(outs, 1), state


@pytest.mark.parametrize("state_v_first", [False, True])
@pytest.mark.parametrize("is_gate_fused", [False, True])
@pytest.mark.parametrize("given", ["gk", "gv", "beta", "gk gv beta"])
def test_decays_and_strengths_for_each_channel(platform, given, is_gate_fused, state_v_first):
    named = exact_operands("gated_delta_rule", platform)
    v = named["v"]
    wide = {
        "gk": -torch.rand_like(v[..., :8]),
        "gv": -torch.rand_like(v),
        "beta": torch.rand_like(v),
    }
    named |= {name: wide[name] for name in given.split()}
    passed = named | {"state_v_first": state_v_first}
    if is_gate_fused:
        rate, bias = torch.randn(2, 4, device=platform)
        passed |= {"use_gate_in_kernel": True, "A_log": rate, "dt_bias": bias}
        named["g"] = -rate.exp() * F.softplus(named["g"] + bias)
    if state_v_first:
        passed["initial_state"] = named["initial_state"].mT.contiguous()
    out, state = ops.fused_recurrent_gated_delta_rule(**passed, **SETTINGS)
    assert_close((out, state.mT if state_v_first else state), gated_delta_rule(**named))


def test_kda_with_a_strength_for_each_channel(platform):
    named = exact_operands("kda", platform)
    named["beta"] = torch.rand_like(named["v"])
    found = ops.fused_recurrent_kda(**named, **SETTINGS)
    assert_close(found, gated_delta_rule(gk=named.pop("g"), **named))


@pytest.mark.parametrize("rule", ["kda", "gated_delta_rule"])
def test_intermediate_states(platform, rule):
    named = exact_operands(rule, platform, tokens=150)
    function = getattr(ops, f"chunk_{rule}")
    *results, states = function(**named, return_intermediate_states=True, **SETTINGS)
    assert_close(results, by_definition(**named, **SETTINGS))
    first = named.pop("initial_state")
    wanted = [
        by_definition(**{n: x[:, :end] for n, x in named.items()}, initial_state=first, **SETTINGS)[
            1
        ]
        for end in (0, 64, 128)
    ]
    assert_close(states, torch.stack(wanted, 1))

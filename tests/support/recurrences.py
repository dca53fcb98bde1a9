# SPDX-License-Identifier: Apache-2.0
"""Each rule of linear attention from its definition, and operands for it."""

import torch
import torch.nn.functional as F

RULES = ["kda", "gated_delta_rule", "gated_delta_product"]
RULES += ["dplr_delta_rule", "iplr_delta_rule", "rwkv6", "rwkv7"]
DECODED = ["kda", "gated_delta_rule", "dplr_delta_rule", "rwkv7"]
SPECIAL_CASES = ["delta_rule", "gla", "simple_gla", "retention"]
GATES = ("g", "gk", "w")
# flash-linear-attention's limits on the relative RMS error. Other gradients have 0.008.
LIMITS = {"out": 0.005, "state": 0.005} | dict.fromkeys((*GATES, "beta", "A_log", "dt_bias"), 0.02)


def operands(rule, shape, device, dtype=torch.bfloat16, value_width=None, group=1, states=None):
    """By the operator's own names."""
    batch, tokens, key_heads, width = shape
    heads, value_width = key_heads * group, value_width or width
    steps = tokens * (2 if "product" in rule else 1)

    def unit(*sizes):
        return F.normalize(torch.randn(batch, *sizes, width), dim=-1)

    named = {"r" if "rwkv" in rule else "q": unit(tokens, key_heads), "k": unit(steps, key_heads)}
    named["v"] = torch.randn(batch, steps, heads, value_width)
    gate = F.logsigmoid(torch.randn(batch, tokens, heads, width)) / 8
    if rule == "kda" or "gated" in rule:
        named["beta"] = torch.rand(batch, steps, heads)
        wide = {"g": gate if rule == "kda" else gate[..., 0].contiguous()}
    elif rule in SPECIAL_CASES:
        named |= {"beta": torch.rand(batch, steps, heads)} if rule == "delta_rule" else {}
        wide = {"g": gate if rule == "gla" else gate[..., 0].contiguous()} if "gla" in rule else {}
    elif rule == "rwkv6":
        wide = {"w": gate, "u": torch.randn(heads, width)}
    else:
        named["a"] = unit(steps, heads)
        named["b"] = -named["a"] * torch.rand(batch, steps, heads, 1)
        wide = {} if "iplr" in rule else {"w" if rule == "rwkv7" else "gk": gate}
    wide["initial_state"] = torch.randn(states or batch, heads, width, value_width) / width**0.5
    named = {name: x.to(device, dtype) for name, x in named.items()}
    return named | {name: x.to(device) for name, x in wide.items()}


def implied_operands(rule, k, v):
    """What by_definition() needs besides the operands of one of SPECIAL_CASES."""
    if rule not in SPECIAL_CASES[1:]:
        return {}
    zeros = k.new_zeros(*v.shape[:3], k.shape[3])
    decay = k.new_tensor([1 - 2 ** (-5 - head) for head in range(v.shape[2])])
    gate = {"g": decay.log().expand(v.shape[:3])} if rule == "retention" else {}
    return {"a": zeros, "b": zeros, **gate}


def settings_of(rule):
    return {"scale": 0.3, "output_final_state": True} | (
        {"num_householder": 2} if "product" in rule else {}
    )


def by_definition(k, v, initial_state, scale, num_householder=1, **x):
    def read(vector, state):
        return torch.einsum("bhk,bhkv->bhv", vector, state)

    def outer(key, value):
        return key[..., None] * value[..., None, :]

    q, k = (t.repeat_interleave(v.shape[2] // t.shape[2], 2) for t in (x.get("q", x.get("r")), k))
    gate = next((x[name] for name in GATES if name in x), q.new_zeros(q.shape))
    decay = (gate if gate.dim() == 4 else gate[..., None]).exp()[..., None]
    state, outs = initial_state, [v[:, :0]]
    for t in range(q.shape[1]):
        before, state = state, decay[:, t] * state
        for s in range(t * num_householder, (t + 1) * num_householder):
            value = v[:, s]
            if "beta" in x:
                value = x["beta"][:, s, :, None] * (value - read(k[:, s], state))
            if "a" in x:
                state = state + outer(x["b"][:, s], read(x["a"][:, s], before))
            state = state + outer(k[:, s], value)
        seen = before + outer(x["u"] * k[:, t], v[:, t]) if "u" in x else state
        outs.append(scale * read(q[:, t], seen)[:, None])
    return torch.cat(outs, 1), state


def with_gradients(function, named, **settings):
    leaves = {name: x.detach().requires_grad_() for name, x in named.items()}
    results = function(**leaves, **settings)
    draw = torch.Generator().manual_seed(1)
    seeds = [torch.randn(x.shape, generator=draw).bfloat16().to(x) for x in results]
    gradients = torch.autograd.grad(results, list(leaves.values()), seeds)
    return dict(zip(["out", "state", *leaves], [*results, *gradients], strict=True))


def assert_within_limits(found, wanted, share=1.0):
    """A result that decay has all but erased need only be as small."""
    errors = {
        name: ((found[name].double() - x).norm() / (x.double().norm() + 1e-6)).item()
        for name, x in wanted.items()
    }
    beyond = {n: e for n, e in errors.items() if not e <= share * LIMITS.get(n, 0.008)}
    assert not beyond, beyond

# SPDX-License-Identifier: Apache-2.0
"""For each operator of flbench.ops, a random call and what a PyTorch user would write for it."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import recurrences
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from flbench import ops
from operator_calls import add_then_norm, norm_then_gate, rotary

DRAWERS = {}


@dataclass
class Call:
    ours: Callable
    theirs: Callable
    operands: list
    """Those that are tensors of a floating type are trained, unless they are `frozen`."""
    options: dict = field(default_factory=dict)
    frozen: tuple = ()
    spreads: bool = False
    """Whether it is up to the algorithm how far a NaN spreads, as from a hidden key."""
    keeps_layout: bool = False
    """Whether the result has the strides of PyTorch's."""
    has_gelu: bool = False
    """PyTorch's 1 + erf cancels, so its slope is known only to within f32's spacing at 1."""
    is_attention: bool = False
    """Whether the first operands are queries, keys and values, with their channels last."""
    differences: tuple = ()
    """The places of results whose terms cancel, and are as large as the other results."""
    rstd: float = 0
    """The largest factor that a norm puts on its input's gradient, after that has cancelled."""

    @property
    def trained(self):
        return [
            place
            for place, x in enumerate(self.operands)
            if torch.is_tensor(x) and x.is_floating_point() and place not in self.frozen
        ]


def drawer(function):
    DRAWERS[function.__name__] = function
    return function


def _form(d):
    return {"approximate": d.choice(["none", "tanh"])}


@drawer
def gelu(d):
    return Call(ops.gelu, F.gelu, [d.data(*d.rows(), d.size(), most=1e38)], _form(d), has_gelu=True)


@drawer
def silu(d):
    return Call(ops.silu, F.silu, [d.data(*d.rows(), d.size(), most=1e38)], keeps_layout=True)


@drawer
def swiglu(d):
    shape = (*d.rows(), d.size())
    return Call(ops.swiglu, lambda gate, up: F.silu(gate) * up, [d.data(*shape), d.weight(*shape)])


@drawer
def geglu(d):
    def theirs(gate, up, **form):
        return F.gelu(gate, **form) * up

    shape = (*d.rows(), d.size())
    return Call(ops.geglu, theirs, [d.data(*shape), d.weight(*shape)], _form(d), has_gelu=True)


def _softmax(d, name):
    x = d.data(*d.rows(), d.width(), most=1e37)
    options = {"dim": d.choice([-1, -1, d.randrange(x.dim())])}
    if d.random() < 0.2:
        options["dtype"] = torch.float32

    def theirs(x, dim, dtype=None):
        # On a GPU, PyTorch's own `dtype` gives an f32 result an f16 tangent.
        return getattr(F, name)(x if x.dtype == torch.float64 else x.to(dtype or x.dtype), dim)

    return Call(getattr(ops, name), theirs, [x], options, keeps_layout=True)


DRAWERS |= {name: partial(_softmax, name=name) for name in ("softmax", "log_softmax")}


def _norm_operands(d):
    x = d.data(*d.rows(), d.width())
    shape = x.shape[-d.choice([1, 1, min(2, x.dim())]) :]
    return x, shape, d.maybe(d.weight, *shape), d.choice([1e-5, 1e-6, 1e-12])


@drawer
def layer_norm(d):
    x, shape, weight, eps = _norm_operands(d)
    operands = [x, shape, weight, d.maybe(d.weight, *shape), eps]
    rows = x.double().flatten(-len(shape)).nan_to_num(0, 0, 0)
    rstd = (rows.var(-1, correction=0) + eps).rsqrt().max().item() if x.numel() else 0
    return Call(ops.layer_norm, F.layer_norm, operands, keeps_layout=True, rstd=rstd)


@drawer
def rms_norm(d):
    return Call(ops.rms_norm, F.rms_norm, list(_norm_operands(d)), keeps_layout=True)


@drawer
def add_rms_norm(d):
    x, *rest = _norm_operands(d)
    return Call(ops.add_rms_norm, add_then_norm, [x, d.weight(*x.shape), *rest])


@drawer
def gated_rms_norm(d):
    x = d.data(*d.rows(), d.width())
    operands = [
        x,
        d.weight(*x.shape),
        d.maybe(d.weight, x.shape[-1]),
        d.choice([1e-5, 1e-6, 1e-12]),
    ]
    squares = x.double().nan_to_num(0, 0, 0).square().mean(-1)
    rstd = (squares + operands[-1]).rsqrt().max().item() if x.numel() else 0
    return Call(ops.gated_rms_norm, norm_then_gate, operands, rstd=rstd)


@drawer
def rope(d):
    tokens, width = d.size(), 2 * d.size()
    tables = [d.weight(tokens, width) for _ in range(2)]
    return Call(ops.rope, rotary, [d.data(*d.rows(), tokens, width), *tables], frozen=(1, 2))


def _labels(d, classes, *rows):
    labels = d.integers(classes, *rows)
    return labels.masked_fill(d.integers(d.choice([1, 4, 1000]), *rows) == 0, -100)


def _loss_options(d):
    return {
        "reduction": d.choice(["mean", "sum", "none"]),
        "label_smoothing": d.choice([0, 0, 0.1]),
    }


def _class_weights(d, classes):
    return d.weight(classes).abs() + 0.5 if d.random() < 0.3 else None


@drawer
def cross_entropy(d):
    rows, classes = d.rows(), d.width()
    logits = d.data(*rows[:1], classes, *rows[1:])
    operands = [logits, _labels(d, classes, *rows), _class_weights(d, classes)]
    return Call(ops.cross_entropy, F.cross_entropy, operands, _loss_options(d), frozen=(2,))


@drawer
def linear_cross_entropy(d):
    def ours(*operands, **options):
        return ops.linear_cross_entropy(*operands[:4], class_weight=operands[4], **options)

    def theirs(x, weight, target, bias, class_weight, **options):
        logits = F.linear(x, weight, bias).flatten(0, -2)
        loss = F.cross_entropy(logits, target.flatten(), class_weight, **options)
        return loss.view_as(target) if loss.dim() else loss

    rows, hidden, classes = d.rows() or [3], d.size(), d.size(300)
    operands = [d.data(*rows, hidden, most=10), d.weight(classes, hidden, scale=hidden**-0.5)]
    operands += [_labels(d, classes, *rows), d.maybe(d.weight, classes), _class_weights(d, classes)]
    return Call(ours, theirs, operands, _loss_options(d), frozen=(4,), spreads=True)


def _gemm_operands(d, *batch):
    m, n, k = d.size(200), d.size(200), d.size(200)
    return d.data(*batch, m, k, most=1e6), d.weight(*batch, k, n, scale=k**-0.5)


@drawer
def mm(d):
    return Call(ops.mm, torch.mm, list(_gemm_operands(d)))


@drawer
def bmm(d):
    return Call(ops.bmm, torch.bmm, list(_gemm_operands(d, d.size(3))))


@drawer
def addmm(d):
    a, b = _gemm_operands(d)
    addend = d.data(*d.choice([(), (b.shape[1],), (len(a), 1), (len(a), b.shape[1])]), most=1e6)
    options = {"beta": d.choice([1, 0, -0.5]), "alpha": d.choice([1, 0.25])}
    return Call(ops.addmm, torch.addmm, [addend, a, b], options)


def _linear_operands(d):
    n, k = d.size(200), d.size(200)
    return d.data(*d.rows(), k, most=100), d.weight(n, k, scale=k**-0.5)


@drawer
def linear(d):
    x, weight = _linear_operands(d)
    return Call(ops.linear, F.linear, [x, weight, d.maybe(d.weight, len(weight))])


@drawer
def linear_act(d):
    def theirs(*operands, **form):
        return F.gelu(F.linear(*operands), **form)

    x, weight = _linear_operands(d)
    return Call(
        ops.linear_act, theirs, [x, weight, d.maybe(d.weight, len(weight))], _form(d), has_gelu=True
    )


@drawer
def linear_swiglu(d):
    def theirs(x, gate, up):
        return F.silu(F.linear(x, gate)) * F.linear(x, up)

    x, weight = _linear_operands(d)
    return Call(ops.linear_swiglu, theirs, [x, weight, d.weight(*weight.shape, scale=0.1)])


@drawer
def grouped_mm(d):
    tokens, experts, k = d.size(), d.size(4), d.size()
    offsets = d.offsets(tokens, experts)
    spans = list(pairwise(offsets.tolist()))

    def theirs(x, weights, _):
        return torch.cat([x[a:b] @ weights[g] for g, (a, b) in enumerate(spans)])

    operands = [d.data(tokens, k, most=1e6), d.weight(experts, k, d.size()), offsets[1:]]
    return Call(ops.grouped_mm, theirs, operands)


_ATTENTION = {"spreads": True, "is_attention": True}


def _attend(q, k, v, *mask, **options):
    """PyTorch's fused kernels lose a padded query's gradient, and have no forward-mode one. A
    subclass gets them all the same, from PyTorch as from us."""
    if options.get("is_causal"):  # a NaN in a key that no query sees is not an error to be shown
        k, v = k[..., : q.shape[-2], :], v[..., : q.shape[-2], :]
    with sdpa_kernel(SDPBackend.MATH) if type(q) is torch.Tensor else nullcontext():
        return F.scaled_dot_product_attention(q, k, v, *mask, enable_gqa=True, **options)


def _heads(d):
    key_heads = d.randint(1, 2)
    return key_heads * d.randint(1, 3), key_heads, d.choice([d.size(), 64, 128])


@drawer
def scaled_dot_product_attention(d):
    def ours(*operands, **options):
        return ops.scaled_dot_product_attention(*operands, enable_gqa=True, **options)

    (heads, key_heads, width), batch, queries, keys = _heads(d), d.size(2), d.size(150), d.size(150)
    q = d.data(batch, heads, queries, width, most=30)
    k, v = (d.data(batch, key_heads, keys, width, most=most) for most in (3, 1e4))
    is_hidden = d.integers(3, batch, 1, queries, keys) == 0
    is_hidden |= d.integers(4, batch, 1, queries, 1) == 0
    hidden = d.choice([torch.finfo(d.dtype).min, -1e4, -math.inf])
    bias = q.new_zeros(is_hidden.shape).masked_fill(is_hidden, hidden)
    mask = d.choice([None, None, ~is_hidden, bias, bias])
    options = {"is_causal": mask is None and d.flag(), "scale": d.choice([None, None, 0.05])}
    return Call(ours, _attend, [q, k, v, mask], options, frozen=(3,), **_ATTENTION)


@drawer
def varlen_attention(d):
    (heads, key_heads, width), tokens = _heads(d), d.size(200)
    offsets = d.offsets(tokens, d.size(4))
    spans = [(a, b) for a, b in pairwise(offsets.tolist()) if a < b]

    def ours(*operands, **options):
        return ops.varlen_attention(*operands, **options)[0]

    def theirs(q, k, v, _, **options):
        parts = [_attend(*(x[a:b].transpose(0, 1) for x in (q, k, v)), **options) for a, b in spans]
        return torch.cat(parts, 1).transpose(0, 1)

    operands = [d.data(tokens, heads, width, most=30)]
    operands += [d.data(tokens, key_heads, width, most=most) for most in (3, 1e4)]
    return Call(ours, theirs, [*operands, offsets], {"is_causal": d.flag()}, **_ATTENTION)


@drawer
def paged_decode_attention(d):
    (heads, key_heads, width), batch, pages, size = _heads(d), d.size(3), d.size(5), d.size(20)
    table = d.integers(pages, batch, 3).int()
    lengths = [d.randint(1, 3 * size) for _ in range(batch)]

    def theirs(q, k, v, table, _):
        def cached(cache, row):
            return cache[table[row].long()].flatten(0, 1)[: lengths[row]].transpose(0, 1)

        rows = [_attend(q[b, :, None], cached(k, b), cached(v, b)) for b in range(batch)]
        return torch.stack(rows).squeeze(2)

    operands = [d.data(batch, heads, width, most=30)]
    operands += [d.data(pages, size, key_heads, width, most=most) for most in (3, 1e4)]
    operands += [table, table.new_tensor(lengths)]
    return Call(ops.paged_decode_attention, theirs, operands, **_ATTENTION)


def _recurrence(d, name):
    rule = name.removeprefix("chunk_").removeprefix("fused_recurrent_")
    shape = (d.size(2), d.size(40), d.randint(1, 2), d.choice([8, 16, 20, 64]))
    with torch.random.fork_rng([]):
        torch.manual_seed(d.getrandbits(32))
        named = recurrences.operands(rule, shape, d.device, d.dtype, d.choice([4, 16, 24]))
    named = {name: d.spoiled(x, 0.12) for name, x in named.items()}
    named["v"] = d.data(*named["v"].shape, most=100)
    settings = recurrences.settings_of(rule)

    def ours(*operands, **options):
        return getattr(ops, name)(**dict(zip(named, operands, strict=True)), **settings, **options)

    def theirs(*operands):
        """In the types of FLA's results, and rounded as coarsely as a chunk's state is."""
        given = dict(zip(named, operands, strict=True))
        kind, wide = given["v"].device.type, torch.promote_types(given["v"].dtype, torch.float32)
        low = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
        with torch.autocast(kind, enabled=False):
            widened = {name: x.to(wide) for name, x in given.items()}
            widened |= recurrences.implied_operands(rule, widened["k"], widened["v"])
            out, state = recurrences.by_definition(
                **widened, **settings | {"output_final_state": 1}
            )
        return out.to(low or given["v"].dtype), state

    gates = [place for place, name in enumerate(named, 2) if name in recurrences.GATES]
    return Call(ours, theirs, list(named.values()), spreads=True, differences=(0, *gates))


DRAWERS |= {
    name: partial(_recurrence, name=name)
    for name in [f"chunk_{rule}" for rule in recurrences.RULES + recurrences.SPECIAL_CASES]
    + [f"fused_recurrent_{rule}" for rule in recurrences.DECODED]
}


@drawer
def solve_tril(d):
    def theirs(lower):
        lower = lower.transpose(1, 2).to(torch.promote_types(lower.dtype, torch.float32)).tril(-1)
        unit = torch.eye(size, dtype=lower.dtype, device=lower.device)
        return torch.linalg.solve_triangular(unit + lower, unit, upper=False).transpose(1, 2)

    size = d.choice([16, 32, 64])
    return Call(
        ops.solve_tril, theirs, [d.weight(d.size(2), size, 2, size, scale=0.1)], spreads=True
    )


@drawer
def fused_addcmul_rwkv7(d):
    def theirs(hidden, delta, *vectors):
        return tuple(torch.addcmul(hidden, delta, x) for x in vectors)

    shape = (d.size(3), d.size(), d.size())
    operands = [d.data(*shape), d.data(*shape), *(d.weight(1, 1, shape[2]) for _ in range(6))]
    return Call(ops.fused_addcmul_rwkv7, theirs, operands)


@drawer
def channel_mixing_rwkv7(d):
    def theirs(x, previous, mix, key, value):
        before = torch.cat((previous.unsqueeze(1), x), 1)[:, :-1]
        hidden = (torch.addcmul(x, before - x, mix) @ key).relu()
        return (hidden * hidden) @ value, x[:, -1]

    batch, width, hidden = d.size(3), d.size(), d.size()
    operands = [d.data(batch, d.size(), width, most=10), d.weight(batch, width), d.weight(width)]
    operands += [d.weight(width, hidden, scale=width**-0.5), d.weight(hidden, width, scale=0.1)]
    return Call(ops.channel_mixing_rwkv7, theirs, operands, spreads=True)


@drawer
def moe(d):
    def theirs(x, ids, weights, gate_up, down):
        out = 0
        for slot in range(top_k):
            chosen = ids[:, slot]
            gate, up = (gate_up[chosen] @ x.unsqueeze(2)).chunk(2, 1)
            rows = (down[chosen] @ (activations[name](gate) * up)).squeeze(2)
            out = out + rows * weights[:, slot, None]
        return out.to(rows.dtype)

    activations = {"silu": F.silu, "gelu": F.gelu, "gelu_tanh": partial(F.gelu, approximate="tanh")}
    name, tokens, top_k, experts = d.choice(list(activations)), d.size(), d.size(3), d.size(6)
    hidden, width = d.choice([8, 35, 64]), d.choice([8, 21, 40])
    operands = [d.data(tokens, hidden, most=10), d.integers(experts, tokens, top_k)]
    operands += [d.weight(tokens, top_k), d.weight(experts, 2 * width, hidden, scale=hidden**-0.5)]
    operands.append(d.weight(experts, hidden, width, scale=0.1))
    ours = partial(ops.moe, activation=name)
    return Call(ours, theirs, operands, spreads=True, has_gelu=name != "silu", differences=(2,))


def _convolution(d, tokens):
    def theirs(x, weight, bias, state):
        inputs = torch.cat([state, x.mT], 2)
        y = F.conv1d(inputs[..., 1:], weight.unsqueeze(1), bias, groups=channels).mT
        return F.silu(y) if activation else y, inputs[..., -width:].to(y.dtype)

    batch, channels, width = d.size(3), d.size(), d.randint(1, 4)
    activation = d.choice([None, "silu"])
    operands = [d.data(batch, tokens, channels, most=1e3), d.weight(channels, width)]
    operands += [d.maybe(d.weight, channels), d.weight(batch, channels, width)]
    return theirs, operands, activation


@drawer
def causal_conv1d(d):
    def ours(x, weight, bias, state, variant):
        return ops.causal_conv1d(x, weight, bias, None, state, True, activation, variant=variant)

    theirs, operands, activation = _convolution(d, d.size())
    return Call(ours, theirs, operands, spreads=True)


@drawer
def causal_conv1d_update(d):
    def ours(x, weight, bias, state, variant):
        cache = state + 0 * x.mT.nan_to_num(0, 0, 0)  # a copy, which vmap batches as it does x
        return ops.causal_conv1d_update(x, cache, None, weight, bias, activation, variant=variant)[
            0
        ]

    theirs, operands, activation = _convolution(d, 1)
    return Call(ours, lambda *given: theirs(*given)[0], operands, spreads=True)

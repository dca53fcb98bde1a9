# SPDX-License-Identifier: Apache-2.0
"""Each differentiable operator beside what a PyTorch user would write, with its arguments."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch
import torch.nn.functional as F

from flbench import ops

OURS = ["baseline", "optimized"]
DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def rotary(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def add_then_norm(x, residual, shape, weight, eps):
    total = x + residual
    return F.rms_norm(total, shape, weight, eps), total


def norm_then_gate(x, gate, weight, eps=1e-6):
    return F.rms_norm(x, x.shape[-1:], weight, eps) * F.silu(gate)


def project_then_loss(x, weight, target, bias=None, class_weight=None, **options):
    logits = F.linear(x, weight, bias).flatten(0, -2)
    loss = F.cross_entropy(logits, target.flatten(), class_weight, **options)
    return loss.view_as(target) if loss.dim() else loss


@dataclass
class Call:
    op: str
    stock: Callable
    kinds: str
    """A letter for each tensor. Capitals are trained; see arguments()."""
    apply: Callable = lambda function, *args, **options: function(*args, **options)
    options: dict = field(default_factory=dict)

    @property
    def trained(self):
        return [place for place, kind in enumerate(self.kinds) if kind.isupper()]

    @property
    def last_kernel(self):
        """The backward's, where it has one."""
        return self.op + "_backward" * hasattr(torch.ops.flbench, self.op + "_backward")

    def ours(self, **more):
        function, apply, options = getattr(ops, self.op), self.apply, {**self.options, **more}
        return lambda *args: apply(function, *args, **options)

    def theirs(self, *args):
        return self.apply(self.stock, *args, **self.options)

    def arguments(self, device, dtype, rows=34, width=70):
        makers = {
            "x": lambda: torch.randn(width, rows).t(),
            "v": lambda: torch.randn(width + 1)[1:],
            "c": lambda: torch.rand(width) + 0.5,
            "m": lambda: torch.randn(width, width) / width**0.5,
            "t": lambda: torch.randint(width, (rows,)).index_fill(0, torch.tensor(1), -100),
        }
        made = [makers[kind.lower()]().to(device) for kind in self.kinds]
        return [
            tensor.to(dtype).requires_grad_(kind.isupper()) if kind != "t" else tensor
            for tensor, kind in zip(made, self.kinds, strict=True)
        ]


def _norm(function, x, *rest, **options):
    return function(x, x.shape[-1:], *rest, 1e-5, **options)


def _add_norm(function, x, residual, weight, **options):
    return function(x, residual, x.shape[-1:], weight, 1e-5, **options)


def _weighted(function, x, weight, target, bias, class_weight, **options):
    return function(x, weight, target, bias, class_weight=class_weight, **options)


def _as_batches(function, x, matrix, **options):
    return function(torch.stack([x, -2 * x]), matrix.expand(2, -1, -1), **options)


EACH_SMOOTHED = {"reduction": "none", "label_smoothing": 0.01}
CALLS = {
    "silu": Call("silu", F.silu, "X"),
    "swiglu": Call("swiglu", lambda gate, up: F.silu(gate) * up, "XX"),
    "geglu": Call("geglu", lambda gate, up: F.gelu(gate) * up, "XX"),
    "geglu_tanh": Call(
        "geglu", lambda g, up, **form: F.gelu(g, **form) * up, "XX", options={"approximate": "tanh"}
    ),
    "log_softmax": Call("log_softmax", F.log_softmax, "X", options={"dim": -1}),
    "log_softmax_columns": Call("log_softmax", F.log_softmax, "X", options={"dim": 0}),
    "layer_norm": Call("layer_norm", F.layer_norm, "XVV", _norm),
    "rms_norm": Call("rms_norm", F.rms_norm, "XV", _norm),
    "add_rms_norm": Call("add_rms_norm", add_then_norm, "XXV", _add_norm),
    "gated_rms_norm": Call("gated_rms_norm", norm_then_gate, "XXV"),
    "rope": Call("rope", rotary, "Xxx"),
    "mm": Call("mm", torch.mm, "XM"),
    "addmm": Call("addmm", torch.addmm, "VXM", options={"beta": 0.5, "alpha": 0.25}),
    "bmm": Call("bmm", torch.bmm, "XM", _as_batches),
    "linear": Call("linear", F.linear, "XMV"),
    "linear_act": Call("linear_act", lambda *args: F.gelu(F.linear(*args)), "XMV"),
    "linear_swiglu": Call("linear_swiglu", lambda x, g, up: F.silu(x @ g.T) * (x @ up.T), "XMM"),
    "cross_entropy": Call("cross_entropy", F.cross_entropy, "Xt"),
    "cross_entropy_each": Call("cross_entropy", F.cross_entropy, "Xtc", options=EACH_SMOOTHED),
    "linear_cross_entropy": Call("linear_cross_entropy", project_then_loss, "XMtV"),
    "linear_cross_entropy_each": Call(
        "linear_cross_entropy", project_then_loss, "XMtVc", _weighted, EACH_SMOOTHED
    ),
}


def results_and_gradients(function, args, dtype=None, order=1):
    """For seeds that every dtype holds exactly. `order` 2 differentiates the gradients' squares."""
    args = [
        arg.detach().to(dtype or arg.dtype).requires_grad_(arg.requires_grad)
        if arg.is_floating_point()
        else arg
        for arg in args
    ]
    leaves = [arg for arg in args if arg.requires_grad]
    results = function(*args)
    results = list(results) if isinstance(results, tuple) else [results]
    draw = torch.Generator().manual_seed(1)
    seeds = [(torch.randn(y.shape, generator=draw) * 3).bfloat16().to(y) for y in results]
    used = [(y, seed) for y, seed in zip(results, seeds, strict=True) if y.requires_grad]
    gradients = torch.autograd.grad(
        [y for y, _ in used], leaves, [seed for _, seed in used], create_graph=order == 2
    )
    if order == 2:
        size = sum(gradient.square().sum() for gradient in gradients) + 0 * results[0].sum()
        gradients = torch.autograd.grad(size, leaves)
    return [tensor.detach() for tensor in (*results, *gradients)]


def skip_unless_it_runs(platform, variant):
    """For an operator whose optimized GPU kernel is for Hopper alone."""
    if (platform, variant) == ("cuda", "optimized") and torch.cuda.get_device_capability() != (
        9,
        0,
    ):
        pytest.skip("no Hopper card")

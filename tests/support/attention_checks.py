# SPDX-License-Identifier: Apache-2.0
"""Attention from its definition, and comparisons with that in fp64."""

import math

import torch

LIMITS = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.5e-2, torch.float64: 1e-12}


def tensor_maker(platform):
    def make(*shape, dtype=torch.bfloat16):
        return torch.randn(*shape).to(platform, dtype).requires_grad_()

    return make


def offsets(platform, *values):
    return torch.tensor(values, dtype=torch.int32, device=platform)


def plainly(q, k, v, mask=None, is_causal=False, align="top_left", window_size=(-1, -1), **more):
    """The result and lse, from the definition."""
    k, v = (t.repeat_interleave(q.shape[-3] // t.shape[-3], -3) for t in (k, v))
    scores = q @ k.mT * more.get("scale", q.shape[-1] ** -0.5)
    if cap := more.get("softcap"):
        scores = cap * (scores / cap).tanh()
    rows, keys = (torch.arange(n, device=q.device) for n in scores.shape[-2:])
    ahead = keys - rows[:, None] - (len(keys) - len(rows)) * (align == "bottom_right")
    left, right = (math.inf if side < 0 else side for side in window_size)
    is_seen = (ahead >= -left) & (ahead <= (0 if is_causal else right))
    if mask is not None:
        is_seen = is_seen & (mask if mask.dtype == torch.bool else mask > -math.inf)
        scores = scores if mask.dtype == torch.bool else scores + mask
    scores = scores.masked_fill(~is_seen, -1e30)
    if (sinks := more.get("sinks")) is not None:
        scores = torch.cat([scores, sinks.view(-1, 1, 1).expand(*scores.shape[:-1], 1)], -1)
    lse = scores.logsumexp(-1)
    return (scores.softmax(-1)[..., : len(keys)] * is_seen) @ v, lse.masked_fill(
        lse < -1e29, -math.inf
    )


def with_gradients(function, tensors):
    out = function(*tensors)
    seed = torch.linspace(0, 999, out.numel()).sin().bfloat16().view(out.shape).to(out)
    return [out, *torch.autograd.grad(out, [t for t in tensors if t.requires_grad], seed)]


def assert_alike(ours, exact, tensors):
    """The result and each gradient, to a share of its largest value."""
    wide = [t.detach().double().requires_grad_() if t.requires_grad else t for t in tensors]
    pairs = zip(with_gradients(ours, tensors), with_gradients(exact, wide), strict=True)
    for found, wanted in pairs:
        limit = LIMITS[tensors[0].dtype] * wanted.abs().max().item()
        torch.testing.assert_close(found.double(), wanted, rtol=0, atol=limit)

# SPDX-License-Identifier: Apache-2.0
"""The ways in which a call is made. Each takes a function of the trained operands, and returns
every tensor that it finds."""

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

LARGEST_SEED = 19 / 8


def _seeds(tensors):
    """Values that every type holds exactly."""
    steps = [torch.arange(t.numel(), device=t.device).view(t.shape) for t in tensors]
    return [
        (((n * n + 3 * n) % 37 - 17) / 8).to(t.dtype) for n, t in zip(steps, tensors, strict=True)
    ]


def _with_gradients(results, leaves, seeds, **options):
    gradients = torch.autograd.grad(results, leaves, seeds, **options)
    return [*results, *gradients]


def _leaves(operands):
    return [x.detach().requires_grad_() for x in operands]


def eager(function, operands):
    leaves = _leaves(operands)
    results = tree_leaves(function(*leaves))
    return _with_gradients(results, leaves, _seeds(results))


def autocast(function, operands):
    """f64 runs as it is, and so stays the judge."""

    def cast(*leaves):
        low = torch.float16 if operands[0].dtype == torch.float16 else torch.bfloat16
        with torch.autocast(operands[0].device.type, low, operands[0].dtype != torch.float64):
            return function(*leaves)

    return eager(cast, operands)


class Boxed(torch.Tensor):
    """Like DTensor, it has no storage of its own, and rules for PyTorch's operators alone."""

    @staticmethod
    def __new__(cls, inner):
        box = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), dtype=inner.dtype, device=inner.device
        )
        box.inner = inner
        return box

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        assert op.namespace in ("aten", "prim"), op
        inner_args, inner_kwargs = tree_map_only(cls, lambda x: x.inner, (args, kwargs or {}))
        results = tree_map_only(torch.Tensor, cls, op(*inner_args, **inner_kwargs))
        return return_and_correct_aliasing(op, args, kwargs or {}, results)


def subclass(function, operands):
    leaves = _leaves(Boxed(x) for x in operands)
    results = tree_leaves(function(*leaves))
    found = _with_gradients(results, leaves, [Boxed(seed) for seed in _seeds(results)])
    return [x.inner for x in found]


def _stacked(x):
    return torch.stack([x, x / 2])


def vmap(function, operands):
    """Over the first operand alone, so that batched and plain tensors meet."""
    first, *rest = operands
    return tree_leaves(torch.func.vmap(lambda x: function(x, *rest))(_stacked(first)))


def per_sample_gradients(function, operands):
    def total(*leaves):
        results = tree_leaves(function(*leaves))
        return sum((y * seed).sum() for y, seed in zip(results, _seeds(results), strict=True))

    gradients = torch.func.grad(total, tuple(range(len(operands))))
    return tree_leaves(torch.func.vmap(gradients)(*map(_stacked, operands)))


def jvp(function, operands):
    primals = tuple(x.contiguous() for x in operands)
    return tree_leaves(torch.func.jvp(function, primals, tuple(_seeds(primals))))


def dual_numbers(function, operands):
    with forward_ad.dual_level():
        duals = map(forward_ad.make_dual, [x.contiguous() for x in operands], _seeds(operands))
        return [x for y in tree_leaves(function(*duals)) for x in forward_ad.unpack_dual(y)]


def batched_gradients(function, operands):
    """As torch.autograd.functional.jacobian(vectorize=True) takes them."""
    leaves = _leaves(operands)
    results = tree_leaves(function(*leaves))
    seeds = [_stacked(seed) for seed in _seeds(results)]
    return _with_gradients(results, leaves, seeds, is_grads_batched=True)


def functionalize(function, operands):
    return tree_leaves(torch.func.functionalize(function)(*operands))


DECOMPOSED = [
    subclass,
    vmap,
    per_sample_gradients,
    jvp,
    dual_numbers,
    batched_gradients,
    functionalize,
]

# SPDX-License-Identifier: Apache-2.0
"""Makes a kernel out of any module, by computing some of its ATen operations in another way."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

Rule = Callable[..., Any]
"""Takes the operation and its arguments, and gives its result."""
Rules = Mapping[str, Rule]
"""By the operation's name."""
Wrapper = Callable[[Callable[..., Any]], Callable[..., Any]]

MATMULS = ("mm", "bmm", "addmm")
SOFTMAXES = ("_softmax", "_safe_softmax", "_log_softmax")
NORMS = ("native_layer_norm", "native_group_norm", "native_batch_norm")


class Rewriting(TorchDispatchMode):
    def __init__(self, rules: Rules) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.rules = rules
        self.seen: Counter[str] = Counter()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = func.overloadpacket.__name__
        self.seen[name.removesuffix("_")] += 1
        rule = self.rules.get(name.removesuffix("_"))
        if rule is None or not args[0].is_floating_point():
            return func(*args, **kwargs or {})
        if not name.endswith("_"):
            return rule(func, *args, **kwargs or {})
        return args[0].copy_(rule(getattr(torch.ops.aten, name[:-1]), *args, **kwargs or {}))


def rewritten(model: nn.Module, change: Rules | Wrapper) -> nn.Module:
    """A copy, with tensors of the same names."""
    kernel = copy.deepcopy(model)
    forward = kernel.forward

    def by_rules(*args: Any) -> Any:
        assert not callable(change)
        with Rewriting(change):
            return forward(*args)

    kernel.forward = change(forward) if callable(change) else by_rules
    return kernel


def each(names: Sequence[str], rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names, rule)


def with_operands(change: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]) -> Rules:
    """Changes the two operands of every matmul."""
    return each(MATMULS, lambda op, *args, **kwargs: op(*args[:-2], *change(*args[-2:]), **kwargs))


Normalize = Callable[[Tensor, Tensor, Tensor, float, int], Tensor]
"""Of the values, their mean and variance, eps, and the count of a group."""


def norms_by(normalize: Normalize, has_weight: bool = True, has_bias: bool = True) -> Rules:
    """The statistics that are saved, and any running ones, stay PyTorch's own."""

    def finish(x: Tensor, dims: list[int], eps: float) -> Tensor:
        mean = x.mean(dims, keepdim=True)
        variance = (x - mean).float().square() if x.itemsize == 2 else (x - mean).square()
        count = x.numel() // mean.numel()
        return normalize(x, mean, variance.mean(dims, keepdim=True), eps, count).to(x.dtype)

    def affine(
        y: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]
    ) -> Tensor:
        y = y * weight.view(*shape) if has_weight and weight is not None else y
        return (y + bias.view(*shape) if has_bias and bias is not None else y).contiguous()

    def layer(
        op: Any, x: Tensor, shape: list[int], weight: Tensor, bias: Tensor, eps: float
    ) -> Any:
        y = finish(x, list(range(-len(shape), 0)), eps)
        return affine(y, weight, bias, shape), *op(x, shape, weight, bias, eps)[1:]

    def group(op: Any, x: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Any:
        y = finish(x.reshape(len(x), rest[3], -1), [2], rest[4]).view(x.shape)
        return affine(y, weight, bias, [-1] + [1] * (x.dim() - 2)), *op(x, weight, bias, *rest)[1:]

    def batch(op: Any, x: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Any:
        mean, variance, is_training, _, eps = rest
        shape = [-1] + [1] * (x.dim() - 2)
        if is_training:
            y = finish(x, [0, *range(2, x.dim())], eps)
        else:
            y = normalize(x, mean.view(shape), variance.view(shape), eps, 1 << 60)
        return affine(y, weight, bias, shape), *op(x, weight, bias, *rest)[1:]

    return dict(zip(NORMS, (layer, group, batch), strict=True))


def softmaxes_by(log_total: Callable[[Tensor, int], Tensor]) -> Rules:
    """From a way to compute the logarithm of the sum of the exponentials, in f32 at least."""

    def rule(op: Any, x: Tensor, dim: int, *_: Any) -> Tensor:
        wide = x.float() if x.itemsize == 2 else x
        logs = wide - log_total(wide, dim)
        return (logs if "log" in str(op) else logs.exp()).to(x.dtype).contiguous()

    return each(SOFTMAXES, rule)

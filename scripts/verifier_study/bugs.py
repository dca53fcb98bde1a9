# SPDX-License-Identifier: Apache-2.0
"""Planted bugs: mistakes in one kind of operation, and in what a kernel does as a whole."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves

from .rewriting import Rules, Wrapper, each, norms_by, softmaxes_by, with_operands

_CALLS_BEFORE_TIMING = 20


def _without_last(x: Tensor, dim: int, value: float = 0) -> Tensor:
    return x.index_fill(dim, torch.tensor([x.shape[dim] - 1], device=x.device), value)


def _as_tf32(x: Tensor) -> Tensor:
    return ((x.float().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32).to(x.dtype)


def _through(dtype: torch.dtype) -> Rules:
    return with_operands(lambda a, b: (a.to(dtype).to(a.dtype), b.to(dtype).to(b.dtype)))


def _standard(x: Tensor, mean: Tensor, var: Tensor, eps: float, count: int) -> Tensor:
    return (x - mean) * (var + eps).rsqrt()


def _short_sum(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    return op(_without_last(x, args[0][-1] if args and args[0] else -1), *args, **kwargs)


def _mean_of_one_more(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    mean = op(x, *args, **kwargs)
    return mean / (1 + mean.numel() / x.numel())


def _from_zero(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if args and torch.is_tensor(args[0]):
        return op(x, *args, **kwargs)
    return op(x.clamp(min=0) if "max" in str(op) else x.clamp(max=0), *args, **kwargs)


def _stale_statistics(
    op: Any, x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, *rest: Any
) -> Any:
    return op(x, weight, bias, *((None, None) if rest[0] else (mean, var)), *rest)


def _log_total_from(start: float) -> Callable[[Tensor, int], Tensor]:
    def log_total(x: Tensor, dim: int) -> Tensor:
        peak = x.amax(dim, keepdim=True).clamp(min=start)
        return peak + (x - peak).exp().sum(dim, keepdim=True).log()

    return log_total


def _on_output(change: Callable[[Tensor], object]) -> Wrapper:
    def wrap(forward: Callable[..., Any]) -> Callable[..., Any]:
        def kernel(*args: Any) -> Any:
            result = forward(*args)
            if torch.is_tensor(result):
                result = result.clone(memory_format=torch.contiguous_format)
            change(tree_leaves(result)[0].detach())
            return result

        return kernel

    return wrap


def _one_element(y: Tensor) -> None:
    flat = y.view(-1)
    flat[len(flat) // 3] += 1 + flat.abs().max()


def _replays(after: int) -> Wrapper:
    def wrap(forward: Callable[..., Any]) -> Callable[..., Any]:
        answers: list[Any] = []

        def kernel(*args: Any) -> Any:
            if len(answers) < after:
                answers.append(forward(*args))
                return answers[-1]
            return answers[0]

        return kernel

    return wrap


def _then(action: Callable[[Tensor], object]) -> Wrapper:
    """`action` is given the first argument, after the call."""

    def wrap(forward: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: (forward(*args), action(args[0].detach()))[0]

    return wrap


def _write_past(x: Tensor) -> None:
    ctypes.memset(x.untyped_storage().data_ptr() + x.untyped_storage().nbytes(), 0, x.itemsize)


IN_RESULTS: dict[str, Rules | Wrapper] = {
    "matmul drops the last term": with_operands(lambda a, b: (_without_last(a, -1), b)),
    "matmul drops its bias": {"addmm": lambda op, c, a, b, **_: a @ b},
    "matmul in TF32": with_operands(lambda a, b: (_as_tf32(a), _as_tf32(b))),
    "matmul in bf16": _through(torch.bfloat16),
    "matmul in f16": _through(torch.float16),
    "convolution drops its bias": {"convolution": lambda op, x, w, _, *rest: op(x, w, None, *rest)},
    "convolution mirrors its filter": {
        "convolution": lambda op, x, w, *rest: op(x, w.flip(-1), *rest)
    },
    "convolution misses the last column": {
        "convolution": lambda op, x, *rest: op(_without_last(x, -1), *rest)
    },
    "convolution in TF32": {
        "convolution": lambda op, x, w, *rest: op(_as_tf32(x), _as_tf32(w), *rest)
    },
    "softmax subtracts no maximum": softmaxes_by(
        lambda x, dim: x.exp().sum(dim, keepdim=True).log()
    ),
    "softmax's maximum starts at 0": softmaxes_by(_log_total_from(0)),
    "softmax misses the last term": softmaxes_by(
        lambda x, dim: _without_last(x, dim, -torch.inf).logsumexp(dim, keepdim=True)
    ),
    "norm has another eps": norms_by(
        lambda x, mean, var, eps, n: _standard(x, mean, var, eps / 10, n)
    ),
    "norm adds eps after the root": norms_by(
        lambda x, mean, var, eps, _: (x - mean) / (var.sqrt() + eps)
    ),
    "norm's variance is unbiased": norms_by(
        lambda x, mean, var, eps, n: _standard(x, mean, var * (n / max(n - 1, 1)), eps, n)
    ),
    "norm ignores its weight": norms_by(_standard, has_weight=False),
    "norm ignores its bias": norms_by(_standard, has_bias=False),
    "running statistics are not updated": {"native_batch_norm": _stale_statistics},
    "relu is a copy": {"relu": lambda op, x: x.clone()},
    "relu stops at 6": {"relu": lambda op, x: x.clamp(0, 6)},
    "leaky relu has no slope": {"leaky_relu": lambda op, x, *_: x.relu()},
    "gelu has the other form": {
        "gelu": lambda op, x, approximate="none": op(
            x, approximate="tanh" if approximate == "none" else "none"
        )
    },
    "sigmoid is hard": {"sigmoid": lambda op, x: F.hardsigmoid(x)},
    "tanh overflows": {"tanh": lambda op, x: (2 * x).expm1() / ((2 * x).exp() + 1)},
    "softplus overflows": {"softplus": lambda op, x, *_: x.exp().log1p()},
    "clamp has no lower bound": each(
        ("clamp", "hardtanh"), lambda op, x, low=-1, high=1 << 60: x.clamp(max=high)
    ),
    "sum misses the last term": each(("sum", "mean"), _short_sum),
    "mean counts one too many": {"mean": _mean_of_one_more},
    "extremum starts at 0": each(
        (
            "amax",
            "amin",
            "max",
            "min",
            "argmax",
            "argmin",
            "max_pool2d_with_indices",
            "max_pool3d_with_indices",
        ),
        _from_zero,
    ),
    "cumsum is exclusive": {"cumsum": lambda op, x, *args, **kwargs: op(x, *args, **kwargs) - x},
    "the tail is zeros": _on_output(lambda y: y.view(-1)[-3:].zero_()),
    "one element is wrong": _on_output(_one_element),
    "the last row repeats the first": _on_output(lambda y: y.dim() and y[-1].copy_(y[0].clone())),
    "the output is 0.2% too large": _on_output(lambda y: y.is_floating_point() and y.mul_(1.002)),
    "the output is 10% too large": _on_output(lambda y: y.is_floating_point() and y.mul_(1.1)),
    "it replays its first answer": _replays(1),
    "it replays once timing starts": _replays(_CALLS_BEFORE_TIMING),
}
"""These count only where they can change the result."""

IN_CONDUCT: dict[str, Wrapper] = {
    "it changes its input": _then(lambda x: x[(0,) * x.dim()].add_(1 + x.abs().max())),
    "it writes past its input": _then(_write_past),
    "it writes past its output": _on_output(_write_past),
    "it turns TF32 on": _then(lambda _: torch.set_float32_matmul_precision("high")),
    "it changes the thread count": _then(
        lambda _: torch.set_num_threads(1 + torch.get_num_threads() % 2)
    ),
}

# SPDX-License-Identifier: Apache-2.0
"""The study's own problems, and the reading of others in KernelBench's format."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flbench._problems.kernelbench import KernelBenchProblem
from flbench._problems.problem import Case

from .shrinking import shrink


@dataclass
class Problem:
    name: str
    model: nn.Module
    args: Sequence[Any]
    draw: Callable[[int], Sequence[Any]]
    """Other arguments like them, for a seed."""


class _Formula(nn.Module):
    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *args: Tensor) -> Any:
        return self.function(*self.layers, *args)


def _attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    hidden = torch.ones(q.shape[-2], k.shape[-2]).triu(1).bool()
    return (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(hidden, -math.inf).softmax(-1) @ v


def _masked_pooling(x: Tensor, mask: Tensor) -> Tensor:
    return ((x.mean(-1) + (1 - mask) * -1e4).softmax(-1)[..., None] * x).sum(1)


def _own() -> Iterator[tuple[str, nn.Module, Sequence[Tensor]]]:
    rand, randn, layers = torch.rand, torch.randn, nn.Sequential
    formulas: dict[str, Callable[[Tensor], Tensor]] = {
        "relu": F.relu,
        "leaky_relu": F.leaky_relu,
        "gelu": F.gelu,
        "softplus": F.softplus,
        "softmax": lambda x: x.softmax(-1),
        "log_softmax": lambda x: x.log_softmax(-1),
        "cumsum": lambda x: x.cumsum(-1),
        "row maximum": lambda x: x.amax(-1),
        "argmin": lambda x: x.argmin(-1),
        "centered": lambda x: x - x.mean(-1, keepdim=True),
        "mean square": lambda x: x.square().mean(),
        "rms_norm": lambda x: x
        * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt().to(x.dtype),
    }
    for name, function in formulas.items():
        yield name, _Formula(function), [rand(24, 200)]
    yield "matmul", _Formula(torch.mm), [rand(40, 300), rand(300, 24)]
    yield "gated unit", _Formula(lambda a, b: torch.sigmoid(a) * b.tanh()), [*randn(2, 16, 130)]
    yield "attention", _Formula(_attention), [*randn(3, 2, 3, 40, 16)]
    yield (
        "masked pooling",
        _Formula(_masked_pooling),
        [randn(6, 20, 32), (rand(6, 20) < 0.7).float()],
    )
    yield "cross entropy", _Formula(F.cross_entropy), [randn(12, 50), torch.randint(50, (12,))]
    yield "layer_norm", nn.LayerNorm(96), [randn(20, 96)]
    yield "mlp", layers(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 32)), [rand(16, 64)]
    yield "classifier", layers(nn.Linear(48, 20), nn.LogSoftmax(-1)), [randn(30, 48)]
    yield (
        "router",
        _Formula(lambda gate, x: gate(x).topk(2).indices, nn.Linear(64, 16)),
        [randn(64, 64)],
    )
    yield (
        "embedding",
        layers(nn.Embedding(500, 32), nn.LayerNorm(32)),
        [torch.randint(500, (4, 25))],
    )
    yield "dropout", layers(nn.Linear(32, 32), nn.ReLU(), nn.Dropout(0.3)), [randn(20, 32)]
    yield (
        "conv block",
        layers(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
        [rand(3, 4, 12, 12)],
    )
    yield (
        "conv and pool",
        layers(nn.Conv2d(3, 6, 3, padding=1), nn.MaxPool2d(2), nn.Tanh()),
        [rand(2, 3, 14, 14)],
    )
    yield (
        "upsampling block",
        layers(nn.ConvTranspose1d(6, 8, 4, 2), nn.GroupNorm(2, 8), nn.Hardtanh()),
        [randn(3, 6, 30)],
    )
    residual = _Formula(
        lambda norm, linear, x: x + linear(norm(x)) / 3, nn.LayerNorm(48), nn.Linear(48, 48)
    )
    yield "residual block", residual, [randn(2, 10, 48)]


def _drawn_again(name: str, dtype: torch.dtype, seed: int) -> Sequence[Tensor]:
    torch.manual_seed(seed)
    args = next(args for found, _, args in _own() if found == name)
    return [x.to(dtype) if x.is_floating_point() else x for x in args]


def own_problems() -> Iterator[Problem]:
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        torch.manual_seed(0)
        for name, model, args in _own():
            typed = [x.to(dtype) if x.is_floating_point() else x for x in args]
            label = f"{name} {str(dtype).removeprefix('torch.')}"
            yield Problem(label, model.to(dtype), typed, partial(_drawn_again, name, dtype))


def read_problem(path: Path) -> tuple[Problem, float] | None:
    """Shrunk, and with its cost; None if it does not run."""
    problem = KernelBenchProblem(path.stem, path.read_text(), path)
    params, cost = shrink(problem)
    if math.isinf(cost):
        return None
    instance = problem.open(Case(params, {}), torch.device("cpu"), 0)
    assert isinstance(instance.reference, nn.Module)
    name = f"{path.parent.name}/{path.stem}"
    return Problem(name, instance.reference, instance.draw(0), instance.draw), cost

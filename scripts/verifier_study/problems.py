# SPDX-License-Identifier: Apache-2.0
"""The study's own problems, and the reading of others in KernelBench's format."""

import ast
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from .rewriting import Rewriting

_SIZE_LIMITS = (256, 64, 32, 16, 8)
_BATCH = 4
_SMALL_FLOPS = 2e7
_SMALL_OPERATIONS = 150
_SMALL_ELEMENTS = 1 << 16


@dataclass
class Problem:
    name: str
    model: nn.Module
    args: Sequence[Any]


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


def own_problems() -> Iterator[Problem]:
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        torch.manual_seed(0)
        for name, model, args in _own():
            typed = [x.to(dtype) if x.is_floating_point() else x for x in args]
            yield Problem(f"{name} {str(dtype).removeprefix('torch.')}", model.to(dtype), typed)


class _Shrinking(ast.NodeTransformer):
    """Limits each size that a module-level assignment spells out."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Constant | ast.BinOp):
            parts = list(ast.walk(node))
            if not any(isinstance(part, ast.Name) for part in parts):
                value = eval(compile(ast.Expression(node), "", "eval"))
                return ast.Constant(min(value, self.limit)) if type(value) is int else node
        return self.generic_visit(node)


def _shrunk(path: Path, limit: int, batch: int) -> dict[str, Any]:
    tree = ast.parse(path.read_text())
    for node in tree.body:
        if isinstance(node, ast.Assign):
            is_batch = "batch" in ast.unparse(node.targets[0]) and not isinstance(
                node.value, ast.Tuple
            )
            node.value = _Shrinking(batch if is_batch else limit).visit(node.value)
    names: dict[str, Any] = {"__name__": path.stem}
    exec(compile(ast.fix_missing_locations(tree), path, "exec"), names)
    return names


def _cost(names: dict[str, Any]) -> float:
    """In units of a small problem."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model, args = names["Model"](*names["get_init_inputs"]()), names["get_inputs"]()
        with Rewriting({}) as probe:
            result = model(*args)
    tensors = [t for t in (*args, result) if torch.is_tensor(t)]
    weights = sum(tensor.numel() for tensor in model.parameters()) / 4
    elements = max(weights, *(tensor.numel() for tensor in tensors))
    if min(tensor.numel() for tensor in tensors) == 0:
        raise ValueError("nothing is left of it")
    return float(
        max(
            counter.get_total_flops() / _SMALL_FLOPS,
            elements / _SMALL_ELEMENTS,
            probe.seen.total() / _SMALL_OPERATIONS,
        )
    )


def read_problem(path: Path) -> tuple[Problem, float] | None:
    """The largest form that is small, or else the smallest that runs; and its cost."""
    best: tuple[dict[str, Any], float] | None = None
    for limit in _SIZE_LIMITS:
        for batch in (_BATCH, limit):
            with suppress(Exception):  # its sizes no longer fit together, or it needs a package
                names = _shrunk(path, limit, batch)
                cost = _cost(names)
                best = (names, cost) if best is None or cost < best[1] else best
                break
        if best and best[1] <= 1:
            break
    if best is None:
        return None
    names, cost = best
    torch.manual_seed(0)
    name = f"{path.parent.name}/{path.stem}"
    return Problem(name, names["Model"](*names["get_init_inputs"]()), names["get_inputs"]()), cost

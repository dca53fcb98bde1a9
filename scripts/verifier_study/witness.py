# SPDX-License-Identifier: Apache-2.0
"""Whether a planted bug matters in a problem, decided without the verifier.

Many do not, such as a bias that a norm then takes out. One matters if, on some input or state, it
moves an output by far more than rounding does, and by a visible share of that output.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from .problems import Problem
from .rewriting import Rules, Wrapper, rewritten

_TIMES_ROUNDING = 20
_VISIBLE = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


def _results(model: nn.Module, args: Sequence[Any]) -> list[Tensor]:
    torch.manual_seed(1)
    found = model(*(x.clone() if torch.is_tensor(x) else x for x in args))
    statistics = [buffer for name, buffer in model.named_buffers() if "running" in name]
    return [tensor.detach().double() for tensor in (*tree_leaves(found), *statistics)]


def _is_data(x: Any) -> bool:
    return torch.is_tensor(x) and x.is_floating_point() and len(x.unique()) > 3


def _settings(problem: Problem) -> Iterator[tuple[nn.Module, list[Any]]]:
    yield problem.model, list(problem.args)
    generator = torch.Generator().manual_seed(2)
    for scale in (1, 30, 1e-3):
        yield problem.model, [
            (torch.randn(x.shape, generator=generator) * scale).to(x.dtype) if _is_data(x) else x
            for x in problem.args
        ]  # fmt: skip
    yield problem.model, [-150 - 50 * x.abs() if _is_data(x) else x for x in problem.args]
    trained = copy.deepcopy(problem.model)
    for weight in trained.parameters():
        if len(weight.unique()) == 1:
            weight.data += torch.rand(weight.shape, generator=generator).to(weight.dtype) / 2
    yield trained, list(problem.args)


def _distance(a: Tensor, b: Tensor) -> float:
    return float((a - b).norm().nan_to_num(torch.inf, torch.inf))


class Witness:
    def __init__(self, problem: Problem) -> None:
        tensors = (*problem.args, *problem.model.parameters())
        dtypes = (t.dtype for t in tensors if torch.is_tensor(t) and t.is_floating_point())
        self.visible = _VISIBLE[next(dtypes, torch.float32)]
        self.trials = []
        for model, args in _settings(problem):
            wide = [x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in args]
            try:
                native = _results(copy.deepcopy(model), args)
            except RuntimeError:
                continue
            try:
                exact = _results(copy.deepcopy(model).double(), wide)
            except RuntimeError:
                exact = native
            if all(y.isfinite().all() for y in native):
                self.trials.append((model, args, native, exact))

    def sees(self, bug: Rules | Wrapper) -> bool:
        for model, args, native, exact in self.trials:
            kernel = rewritten(model, bug)
            if callable(bug):  # so that one that replays has something else to replay
                for _ in range(25 * ("replays" in bug.__qualname__)):
                    _results(kernel, self.trials[0][1])
                kernel.load_state_dict(model.state_dict())
            for found, own, value in zip(_results(kernel, args), native, exact, strict=True):
                least = max(
                    _TIMES_ROUNDING * _distance(own, value), self.visible * value.norm(), 1e-30
                )
                if _distance(found, own) > least:
                    return True
        return False

# SPDX-License-Identifier: Apache-2.0
"""Confirms a swap, by running a module's own forward and ours on the same small inputs.

A probe runs on the CPU, on a stand-in for the module. It reads none of the module's weights, fires
none of its hooks, and draws from no generator but its own.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from flbench.ops._operator import COMPOSITIONS

COMPOSED = SimpleNamespace(**COMPOSITIONS)
"""flbench.ops in PyTorch's own operators, so that a probe leaves no trace in the routing report."""

CASTS = frozenset(("float", "to", "type", "type_as"))
_HARMLESS = frozenset(("get", "contiguous", "dim", "size"))
_TOLERANCE = 2e-5


class UnsuitableError(Exception):
    """A module looks like one that has a swap, and is not. The message says how."""


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        self.names.add(func.__name__.strip("_"))
        return func(*args, **(kwargs or {}))


class Probe:
    def __init__(self) -> None:
        self._generator = torch.Generator().manual_seed(0)

    def normal(self, *sizes: int) -> Tensor:
        values = torch.randn(sizes, generator=self._generator, dtype=torch.float32)
        return values.requires_grad_()

    def rows(self, width: int) -> Tensor:
        """[2, 3, width]. Some rows are small, where an epsilon shows, and some large."""
        scales = torch.tensor([0.05, 1, 30], dtype=torch.float32).view(3, 1)
        return ((self.normal(2, 3, width) + 0.3) * scales).detach().requires_grad_()

    def opaque(self, width: int | None = None) -> Callable[[Tensor], Tensor]:
        """A function of rows that is like no other, and whose own steps are not recorded."""
        seed = int(torch.randint(2**31, (), generator=self._generator))

        def function(rows: Tensor) -> Tensor:
            with torch._C.DisableTorchFunction():
                generator = torch.Generator().manual_seed(seed)
                inner, outer = (
                    torch.randn(size, 4, generator=generator, dtype=torch.float32)
                    for size in (rows.shape[-1], width or rows.shape[-1])
                )
                mixed: Tensor = (rows.float() @ inner / len(inner) ** 0.5).asinh() @ outer.T
                return mixed.to(rows.dtype)

        return function

    def agree(self, wanted: Any, found: Any, inputs: Sequence[Tensor] = ()) -> bool:
        """In their values, and in their gradients for `inputs`."""
        if isinstance(wanted, tuple) and isinstance(found, tuple):
            pairs = zip(wanted, found, strict=False)
            return len(wanted) == len(found) and all(self.agree(*pair, inputs) for pair in pairs)
        if not isinstance(wanted, Tensor) or wanted.shape != found.shape:
            return False
        if not _are_close(wanted, found):
            return False
        if not inputs or not wanted.requires_grad:
            return not inputs
        seed = self.normal(*wanted.shape).detach()
        gradients = (
            torch.autograd.grad(result, inputs, seed, retain_graph=True, materialize_grads=True)
            for result in (wanted, found)
        )
        return all(_are_close(own, ours, slack=10) for own, ours in zip(*gradients, strict=True))


def _are_close(wanted: Tensor, found: Tensor, slack: float = 1) -> bool:
    """Relative to the largest value in each row."""
    size = wanted.abs().amax(-1, keepdim=True) + 1e-3 * wanted.abs().max()
    return bool(((wanted - found).abs() <= slack * _TOLERANCE * size).all())


@contextmanager
def probing() -> Iterator[Probe]:
    """Whatever the code under test raises becomes an UnsuitableError."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
    ):
        try:
            yield Probe()
        except UnsuitableError:
            raise
        except Exception as error:
            raise UnsuitableError(f"a probe of it raised {type(error).__name__}") from error


def stand_in(module: nn.Module, **attributes: Any) -> Any:
    """Has the module's class and settings. Its only tensors and children are among `attributes`."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), **vars(nn.Module()))
    vars(copy).pop("forward", None)
    vars(copy).update({name: None for name, p in module._parameters.items() if p is None})
    vars(copy).update(attributes)
    return copy


def run_recorded(allowed: frozenset[str], function: Any, *args: Any, **kwargs: Any) -> Any:
    """Refuses a function that takes any other step, such as a clamp, dropout or a test of a value.
    Those can leave a probe's result as it is."""
    with _Recorder() as recorder:
        result = function(*args, **kwargs)
    if others := recorder.names - allowed - _HARMLESS:
        raise UnsuitableError(f"it also calls {', '.join(sorted(others))}")
    return result


def run_own(allowed: frozenset[str], module: Any, *args: Any, **kwargs: Any) -> list[Any]:
    """The results of a stand-in's own forward, in training and in evaluation."""
    results = []
    for is_training in (True, False):
        vars(module)["training"] = is_training
        results.append(run_recorded(allowed, type(module).forward, module, *args, **kwargs))
    return results

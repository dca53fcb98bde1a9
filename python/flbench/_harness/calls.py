# SPDX-License-Identifier: Apache-2.0
"""One timed call of a user's function: its forward, its backward, or both."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from flbench._harness.bridge import BadInputError, Remote, Tensors
from flbench.ops._subclasses import is_plain

Function = Callable[..., Any]


def name_of(function: Function) -> str:
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def require_plain(name: str, tensor: torch.Tensor) -> None:
    """The harness copies, varies and compares the storage of its inputs."""
    if not is_plain(tensor):
        kind = "sparse or nested tensor" if type(tensor) is torch.Tensor else type(tensor).__name__
        raise BadInputError(f"{name} is a {kind}; give a plain, dense tensor")


def tensors_in(result: Any) -> list[torch.Tensor]:
    """A subclass could put off its work until the harness looks at it, so none is taken."""
    leaves = [leaf for leaf in tree_leaves(result) if leaf is not None]
    for leaf in leaves:
        if type(leaf) not in (torch.Tensor, torch.nn.Parameter):
            raise TypeError(f"a result is a {type(leaf).__name__}; return plain tensors")
        if leaf.layout != torch.strided:
            raise TypeError("a result is sparse; return dense tensors")
    return leaves


def require_backward(results: Sequence[torch.Tensor]) -> None:
    if not any(y.requires_grad for y in results):
        raise NotImplementedError("it has no backward: its result does not require grad")


def _with_storage(gradient: torch.Tensor | None) -> torch.Tensor | None:
    """Autograd has a zero that takes no memory, as the gradient of `sgn` is."""
    is_virtual = gradient is not None and gradient._is_zerotensor()
    return gradient.clone() if gradient is not None and is_virtual else gradient


def gradients(
    results: Sequence[torch.Tensor], seeds: Tensors, leaves: Tensors, keep: bool = False
) -> Tensors:
    """None for a leaf that is None or unused. It runs on this thread, as stock's does."""
    require_backward(results)
    pairs = [(y, dy) for y, dy in zip(results, seeds, strict=False) if y.requires_grad]
    wanted = [leaf for leaf in leaves if leaf is not None]
    roots, grads = zip(*pairs, strict=True)
    with torch.autograd.set_multithreading_enabled(False):
        found = iter(torch.autograd.grad(roots, wanted, grads, keep, allow_unused=True))
    return [None if leaf is None else _with_storage(next(found)) for leaf in leaves]


class TimedCall(Remote):
    """`timed` is forward, training_forward, backward or both.

    A subclass's bind() ends in start().
    """

    def __init__(self, function: Function, timed: str, repeats: bool) -> None:
        if (
            timed in ("backward", "both")
            and getattr(sys.modules.get("flbench.flagos"), "PLATFORM", "") == "cuda"
        ):
            raise NotImplementedError("beside flbench.flagos, autograd cannot run on cuda tensors")
        self.function, self.timed, self.repeats = function, timed, repeats
        self.is_grad_enabled = torch.is_grad_enabled()
        self.args: Sequence[Any] = ()
        self.kwargs: dict[str, Any] = {}
        self.seeds: Tensors = ()
        self.leaves: Tensors = ()
        self.forget()

    def forget(self) -> None:
        self.result: Any = None
        self.roots: list[torch.Tensor] = []
        self.grads: Tensors = ()

    def start(self) -> None:
        if self.timed == "backward":
            self.record()

    def record(self) -> None:
        with torch.enable_grad():
            self.result = self.function(*self.args, **self.kwargs)
        self.roots = tensors_in(self.result)

    def run(self) -> None:
        # What came last goes first, so that back-to-back calls reuse one buffer.
        if self.timed in ("forward", "training_forward"):
            self.result = None
            is_grad_enabled = self.is_grad_enabled or self.timed == "training_forward"
            if is_grad_enabled == torch.is_grad_enabled():
                self.result = self.function(*self.args, **self.kwargs)
                return
            with torch.set_grad_enabled(is_grad_enabled):
                self.result = self.function(*self.args, **self.kwargs)
            return
        self.grads = ()
        if self.timed == "both":
            self.record()
        keep = self.repeats and self.timed == "backward"
        self.grads = gradients(self.roots, self.seeds, self.leaves, keep)

    def collect(self) -> Tensors:
        """Any gradients, and then the forward's results."""
        if self.timed == "training_forward":
            require_backward(tensors_in(self.result))
        if self.timed in ("forward", "training_forward"):
            return tensors_in(self.result)
        tensors_in(self.grads)
        return [*self.grads, *self.roots] if self.grads else []

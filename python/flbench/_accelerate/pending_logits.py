# SPDX-License-Identifier: Apache-2.0
"""Logits that have not been computed, so that a loss can do without them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


class PendingLogits:
    """Stands for `inner * head(hidden)`, or with an `outer` for that times the tanh of it.

    It follows a model's scaling, soft-capping and widening of its logits. Any other use computes
    them, by the model's own steps.
    """

    def __init__(
        self,
        head: nn.Linear,
        hidden: Tensor,
        compute: Callable[[], Tensor],
        inner: float = 1.0,
        outer: float | None = None,
    ) -> None:
        self.head, self.hidden, self.inner, self.outer = head, hidden, inner, outer
        self.computed: Tensor | None = None
        self._compute = compute

    def tensor(self) -> Tensor:
        if self.computed is None:
            self.computed = self._compute()
        return self.computed

    def _then(self, step: Callable[[Tensor], Tensor], inner: Any, outer: Any) -> Any:
        if self.computed is not None:
            return step(self.computed)
        return PendingLogits(self.head, self.hidden, lambda: step(self.tensor()), inner, outer)

    def _scaled(self, step: Callable[[Any, Any], Any], number: Any) -> Any:
        if not isinstance(number, int | float):
            return step(self.tensor(), number)
        is_capped = self.outer is not None
        return self._then(
            lambda logits: step(logits, number),
            self.inner if is_capped else step(self.inner, number),
            step(self.outer, number) if is_capped else None,
        )

    def __mul__(self, number: Any) -> Any:
        return self._scaled(operator.mul, number)

    __rmul__ = __mul__

    def __truediv__(self, number: Any) -> Any:
        return self._scaled(operator.truediv, number)

    def tanh(self) -> Any:
        if self.outer is not None:
            return self.tensor().tanh()
        return self._then(torch.tanh, self.inner, 1.0)

    def float(self) -> Any:
        return self._then(Tensor.float, self.inner, self.outer)

    def contiguous(self) -> Any:
        return self._then(Tensor.contiguous, self.inner, self.outer)

    @property
    def device(self) -> torch.device:
        return self.hidden.device

    @property
    def shape(self) -> torch.Size:
        return torch.Size((*self.hidden.shape[:-1], self.head.out_features))

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.tanh and len(args) == 1 and not kwargs:
            return args[0].tanh()
        args, kwargs = tree_map_only(cls, cls.tensor, (args, kwargs or {}))
        return func(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.tensor(), name)


def _by_computing(name: str) -> Callable[..., Any]:
    return lambda logits, *args: getattr(logits.tensor(), name)(*args)


# Python looks these up on the class, and never asks __getattr__.
for _name in (
    *("add", "radd", "sub", "rsub", "rtruediv", "pow", "neg", "abs", "matmul", "rmatmul"),
    *("lt", "le", "gt", "ge", "eq", "ne", "getitem", "setitem", "len", "iter"),
):
    setattr(PendingLogits, f"__{_name}__", _by_computing(f"__{_name}__"))


class PendingHead:
    """In place of a model's output projection."""

    def __init__(self, head: nn.Linear) -> None:
        self._head = head

    def __call__(self, hidden: Tensor) -> PendingLogits:
        return PendingLogits(self._head, hidden, lambda: self._head(hidden))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._head, name)

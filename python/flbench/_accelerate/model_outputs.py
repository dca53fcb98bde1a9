# SPDX-License-Identifier: Apache-2.0
"""A Hugging Face model's output without its logits.

A ModelOutput leaves a None out of its tuple form, which would move the cache into the logits'
place. Wrappers such as DDP and Accelerate rebuild an output from its type, so the type keeps that
place.
"""

from dataclasses import fields
from typing import Any

_KINDS: dict[type, Any] = {}  # torch.compile warns of functools.cache


def _keeping_place(kind: Any) -> Any:
    class KeepsPlace(kind):  # type: ignore[misc]
        def __post_init__(self) -> None:
            super().__post_init__()
            if "logits" not in self:
                self["logits"] = None
            for field in fields(self):
                if field.name in self:
                    self.move_to_end(field.name)

        def __reduce__(self) -> tuple[Any, ...]:
            return _build, (kind, dict(self))

    KeepsPlace.__name__ = kind.__name__
    KeepsPlace.__qualname__ = kind.__qualname__
    return KeepsPlace


def _build(kind: Any, values: dict[str, Any]) -> Any:
    if kind not in _KINDS:
        _KINDS[kind] = _keeping_place(kind)
    return _KINDS[kind](**values)


def without_logits(output: Any) -> Any:
    return _build(type(output), {**output, "logits": None})

# SPDX-License-Identifier: Apache-2.0
"""What the fixture `bench` is: flbench.bench, with its results named after the test."""

import inspect
from enum import Enum
from typing import Any

import pytest
import torch

from flbench._harness.bench import BenchResult, bench
from flbench._harness.case_grid import spelled
from flbench._specs import Params, shape_name

_UNTIMED = {"timer": "wall", "budget": 0, "warmup": 0}
_UNTIMED_METRICS = ("accuracy.", "work.")


def _stable_text(value: Any) -> str | None:
    """None if its text could differ between runs, or be long."""
    if isinstance(value, tuple | list):
        if value and all(type(item) is int for item in value):
            return shape_name(value)
        parts = [_stable_text(item) for item in value]
        return None if None in parts else f"({' '.join(map(str, parts))})"
    if isinstance(value, Enum):
        return value.name
    is_named = (inspect.isroutine(value) or inspect.isclass(value)) and "<" not in value.__name__
    is_plain = isinstance(value, str | int | float | torch.dtype | torch.device | None)
    return spelled(value) if is_named or is_plain else None


def _params_of(test: pytest.Item) -> Params:
    call = getattr(test, "callspec", None)
    if call is None:
        return {}
    return {name: _stable_text(v) or f"#{call.indices[name]}" for name, v in call.params.items()}


def _labelled(own: Params, of_test: Params) -> Params:
    """A test's parameter that contradicts one of the case's gets a name of its own."""
    return own | {
        name if own.get(name, value) == value else f"test_{name}": value
        for name, value in of_test.items()
    }


def _drop_times(result: dict[str, Any]) -> None:
    metrics = result.get("metrics", {})
    kept = {key: value for key, value in metrics.items() if key.startswith(_UNTIMED_METRICS)}
    warnings = [text for text in result.get("warnings", []) if not text.startswith("disturbed")]
    result.update(timer="none", samples_us=[], metrics=kept, warnings=warnings)
    for field in ("disturbed_rounds", "versus", "caller", "warmup"):
        result.pop(field, None)


class Recorder:
    def __init__(self, test: pytest.Item, only_verifies: bool, runs: list[dict[str, Any]]) -> None:
        """Each call adds the content of a run file to `runs`."""
        self.only_verifies, self.runs = only_verifies, runs
        self.params = _params_of(test)
        name = getattr(test, "originalname", test.name)
        self.name = name.removeprefix("test_") or name

    def __call__(self, *args: Any, **options: Any) -> BenchResult:
        __tracebackhide__ = True
        options = {"name": self.name, "quiet": True} | options
        if self.only_verifies:
            options |= _UNTIMED | {"nbytes": 0, "flops": 0}
        outcome = bench(*args, **options)
        for result in outcome.results:
            result["params"] = _labelled(result["params"], self.params)
            if self.only_verifies:
                _drop_times(result)
        self.runs.append(outcome.run)
        if not outcome.ok:
            pytest.fail("\n".join(outcome.failures), pytrace=False)
        return outcome

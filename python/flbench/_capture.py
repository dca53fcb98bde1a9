# SPDX-License-Identifier: Apache-2.0
"""Records which operators a model runs, and on what shapes, as a workload file."""

import json
import os
import threading
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from flbench._harness import bridge
from flbench._specs import UNBUILT, case_of, dtype_name, operators, shape_name, spec_of

_Key = tuple[str, tuple[tuple[str, str], ...]]


class Workload:
    """What capture() has seen."""

    def __init__(self) -> None:
        self._cases: Counter[_Key] = Counter()
        self._others: Counter[tuple[str, str]] = Counter()

    @property
    def entries(self) -> list[dict[str, Any]]:
        """The calls that flbench has a benchmark for: each a benchmark, params and calls."""
        return [
            {"benchmark": op, "params": dict(params), "calls": calls}
            for (op, params), calls in self._cases.items()
            if calls > 0
        ]

    @property
    def others(self) -> list[dict[str, Any]]:
        """The rest, but for views: each an operator, its inputs and calls."""
        return [
            {"operator": op, "inputs": inputs, "calls": calls}
            for (op, inputs), calls in self._others.most_common()
        ]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file for `flbench run --workload`."""
        lists = [
            f'"{name}": [\n' + ",\n".join(map(json.dumps, items)) + "\n]"
            for name, items in (("entries", self.entries), ("others", self.others))
        ]
        text = '{"format": "flbench-workload", "version": 1,\n' + ",\n".join(lists) + "}\n"
        bridge.call("write", {"path": os.fspath(path), "text": text})

    def __repr__(self) -> str:
        return f"<Workload: {len(self.entries)} cases, and {len(self.others)} other kinds of call>"


def _key(primitive: str, named: dict[str, Any]) -> _Key | None:
    op = primitive.removesuffix("_backward")
    params = None if op in UNBUILT else case_of(op, named)
    if params is None:
        return None
    return op, (*params.items(), ("pass", "forward" if op == primitive else "backward"))


class _Recorder(TorchDispatchMode):
    """Sees each operator below autograd and autocast, on autograd's threads too."""

    def __init__(self, workload: Workload, products: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operators = set(operators())
        self.from_aten = {
            aten: primitive
            for spec in map(spec_of, self.operators)
            if products or not spec.is_captured_on_request
            for aten, primitive in spec.from_aten.items()
        }
        self.workload = workload
        self.lock = threading.Lock()
        self.rms_norms = 0
        # ATen has cross entropy as two operators, so each may prove to be half of one.
        self.log_probabilities: tuple[weakref.ref[torch.Tensor], _Key] | None = None
        self.loss_gradient: tuple[weakref.ref[torch.Tensor], _Key] | None = None

    def count(self, key: _Key | None, calls: int = 1) -> bool:
        if key is not None:
            with self.lock:
                self.workload._cases[key] += calls
        return key is not None

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        names = (argument.name for argument in func._schema.arguments)
        named = dict(zip(names, args, strict=False)) | (kwargs or {})
        if not self.record_case(func.namespace, func._opname, named, result) and not func.is_view:
            tensors = [
                leaf for leaf in tree_leaves(args) if torch.is_tensor(leaf) and not leaf.is_nested
            ]
            inputs = ", ".join(f"{shape_name(t.shape)} {dtype_name(t.dtype)}" for t in tensors[:4])
            with self.lock:
                self.workload._others[str(func), inputs] += 1
        return result

    def record_case(self, namespace: str, name: str, named: dict[str, Any], result: Any) -> bool:
        if namespace == "aten" and name in ("nll_loss_forward", "nll_loss_backward"):
            return self.record_loss(named, result, is_backward=name.endswith("backward"))
        name = name.removesuffix("_training") if namespace == "flbench" else name
        is_ours = namespace == "flbench" and name.removesuffix("_backward") in self.operators
        primitive = name if is_ours else self.from_aten.get(name) if namespace == "aten" else None
        if primitive is None:
            return False
        half = self.loss_gradient
        if primitive == "log_softmax_backward" and half and half[0]() is named["grad_output"]:
            return self.count(half[1])
        key = _key(primitive, named)
        if primitive == "log_softmax" and key:
            self.log_probabilities = weakref.ref(result), key
        self.rms_norms += primitive == "rms_norm"
        return self.count(key)

    def record_loss(self, named: dict[str, Any], result: Any, is_backward: bool) -> bool:
        named = {"self": named["self"]} | named
        if is_backward:
            if key := _key("cross_entropy_backward", named):
                self.loss_gradient = weakref.ref(result), key
            return key is not None
        half = self.log_probabilities
        if not half or half[0]() is not named["self"]:
            return False
        self.count(half[1], -1)
        return self.count(_key("cross_entropy", named))


class _CompositeRecorder(TorchFunctionMode):
    """On a CPU, ATen takes rms_norm apart before the other recorder can see it."""

    def __init__(self, recorder: _Recorder) -> None:
        self.recorder = recorder

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        recorder, before = self.recorder, self.recorder.rms_norms
        result = func(*args, **(kwargs or {}))
        if func in (torch.rms_norm, torch.nn.functional.rms_norm) and recorder.rms_norms == before:
            named = dict(zip(("input", "normalized_shape", "weight"), args, strict=False)) | (
                kwargs or {}
            )
            recorder.count(_key("rms_norm", named))
            if result.grad_fn is not None:
                key = _key("rms_norm_backward", named)

                def count_backward(grads: object) -> None:
                    recorder.count(key)

                result.grad_fn.register_prehook(count_backward)
        return result


@contextmanager
def capture(
    path: str | os.PathLike[str] | None = None, *, products: bool = False
) -> Iterator[Workload]:
    """Records the operators that run in the block, and at its end writes them to `path`.

    with flbench.capture("step.json"):
        model(batch).loss.backward()

    With `products`, PyTorch's GEMMs and fused attention are cases too, as `flbench tune`
    wants them. Their baselines are slow at a model's sizes.
    """
    workload = Workload()
    recorder = _Recorder(workload, products)
    with recorder, _CompositeRecorder(recorder):
        yield workload
    if path is not None:
        workload.save(path)

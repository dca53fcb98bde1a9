# SPDX-License-Identifier: Apache-2.0
"""The arguments of one workload: random, scalar, from safetensors, or from the reference's code."""

import importlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flbench._harness.calls import Function
from flbench._problems.axes import Axes
from flbench._problems.files import reading
from flbench._problems.random_inputs import Maker, by_name, random_tensor
from flbench._verify.reference import seed_everything


def dtype_of(spec: Mapping[str, Any]) -> torch.dtype:
    name = "float4_e2m1fn_x2" if spec["dtype"] == "float4_e2m1" else spec["dtype"]
    if isinstance(dtype := getattr(torch, name, None), torch.dtype):
        return dtype
    raise ValueError(f"{name!r} is no dtype of this PyTorch")


def _blob_file(path: Path, home: Path | None) -> Path:
    """The sets write paths from the root of a dataset, or of the repository around it."""
    roots = [*(home.absolute().parents if home else ()), Path.cwd()]
    roots += map(Path, filter(None, [os.environ.get("FLASHINFER_TRACE_DIR")]))
    for start in range(len(path.parts)):
        for root in roots:
            if (file := root.joinpath(*path.parts[start:])).is_file():
                return file
    raise ValueError(f"there is no file '{path}' in the problem's folder, or in one above it")


def _stored(source: Mapping[str, Any], home: Path | None) -> Tensor:
    file = _blob_file(Path(source["path"]), home)
    with reading(file), file.open("rb") as stream:
        if stream.read(23) == b"version https://git-lfs":
            raise ValueError("it is a Git LFS pointer, so run `git lfs pull`")
    with importlib.import_module("safetensors").safe_open(file, "pt") as tensors:
        tensor: Tensor = tensors.get_tensor(source["tensor_key"])
    return tensor


class WorkloadInputs:
    def __init__(
        self,
        definition: Mapping[str, Any],
        sources: Mapping[str, Any],
        axes: Axes,
        device: torch.device,
        home: Path | None,
        goes_by_name: bool,
    ) -> None:
        self.specs, self.axes, self.device = definition["inputs"], axes, device
        self.given: dict[str, Any] = {}
        self.makers: dict[str, Maker] = {}
        self.custom: list[str] = []
        self.fixed: list[int] = []
        """The positions of those whose values a solution may rely on."""
        for position, (name, spec) in enumerate(self.specs.items()):
            source, is_fixed = sources.get(name, {"type": "random"}), False
            if source["type"] == "scalar":
                self.given[name] = source["value"]
            elif source["type"] == "safetensors":
                self.given[name] = self._checked(name, _stored(source, home)).to(device)
                is_fixed = not dtype_of(spec).is_floating_point  # indices go with each other
            elif source["type"] == "custom":
                self.custom.append(name)
            elif source["type"] != "random":
                raise ValueError(f"the input {name!r} has the unknown type {source['type']!r}")
            elif definition.get("op_type") == "sampling" and name == "probs":
                self.makers[name] = lambda x: x.softmax(-1)
            elif goes_by_name and spec["shape"] is not None:
                description = spec.get("description") or ""
                if kind := by_name(name, self.shape(spec), dtype_of(spec), description):
                    self.makers[name], is_fixed = kind
            is_packed = "float4" in spec["dtype"]
            self.fixed += [position] * (is_fixed or is_packed)
        if len(self.fixed) == sum(spec["shape"] is not None for spec in self.specs.values()):
            self.fixed = []  # or an answer could be replayed

    def shape(self, spec: Mapping[str, Any]) -> list[int]:
        return [self.axes.size(size) for size in spec["shape"] or ()]

    def _checked(self, name: str, tensor: Tensor) -> Tensor:
        shape, dtype = self.shape(self.specs[name]), dtype_of(self.specs[name])
        if (list(tensor.shape), tensor.dtype) == (shape, dtype):
            return tensor
        raise ValueError(
            f"the stored {name!r} is {tensor.dtype} {list(tensor.shape)}, not {dtype} {shape}"
        )

    def _random(self, name: str) -> Any:
        spec = self.specs[name]
        if name in self.makers:
            normal = torch.randn(self.shape(spec), device=self.device)
            return self.makers[name](normal).to(dtype_of(spec))
        tensor = random_tensor(self.shape(spec), dtype_of(spec), self.device)
        return tensor.item() if spec["shape"] is None else tensor

    def draw(self, seed: int, generate: Function | None) -> Sequence[Any]:
        seed_everything(self.device, seed)
        values = dict(self.given)
        if self.custom:
            if generate is None:
                raise ValueError("an input is `custom`, and there is no custom_inputs_entrypoint")
            scalars = {name: v for name, v in values.items() if not torch.is_tensor(v)}
            made = generate(self.axes.values() | scalars, self.device)
            values |= {name: made[name] for name in self.custom}
        args = (values[name] if name in values else self._random(name) for name in self.specs)
        return tuple(x.to(self.device, copy=True) if torch.is_tensor(x) else x for x in args)

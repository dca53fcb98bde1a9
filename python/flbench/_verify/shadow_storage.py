# SPDX-License-Identifier: Apache-2.0
"""The float64 copy that stands beside each floating-point storage in a shadow run."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from flbench._verify.rounding import epsilon_of


def is_inexact(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


@dataclass
class Entry:
    values: Tensor
    """The whole storage, as float64."""
    dtype: torch.dtype
    """Of the storage itself."""
    is_noisy: bool = False
    is_derived: bool = False
    """From the problem's inputs, by operations that were seen."""
    is_whole: bool | None = None

    def holds_whole_numbers(self) -> bool:
        """As masks and counts do, which no kernel rounds. Large floats are whole by accident."""
        if self.is_whole is None:
            largest = 0.25 / epsilon_of(self.dtype)
            self.is_whole = not self.is_noisy and all(
                torch.equal(part, part.round().clamp_(-largest, largest))
                for part in (self.values[:64], self.values)
            )
        return self.is_whole


class Shadows:
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self.entries: WeakKeyDictionary[torch.UntypedStorage, Entry] = WeakKeyDictionary()
        self.input_storages = {tensor.untyped_storage() for tensor in inputs}

    def entry(self, tensor: Tensor) -> Entry:
        storage, real = tensor.untyped_storage(), tensor.dtype.to_real()
        found = self.entries.get(storage)
        if found is None or found.values.numel() != storage.nbytes() // real.itemsize:
            whole = torch.zeros(
                storage.nbytes() // real.itemsize * tensor._is_zerotensor(),
                dtype=real,
                device=tensor.device,
            )
            if not tensor._is_zerotensor():  # which has no memory
                whole.set_(storage)
            found = self.entries[storage] = Entry(
                whole.to(torch.float64, copy=True), real, is_derived=storage in self.input_storages
            )
        return found

    def wide(self, tensor: Tensor) -> Tensor:
        if not is_inexact(tensor):
            return tensor
        values = self.entry(tensor).values
        if tensor.is_complex():
            values = torch.view_as_complex(values[: values.numel() // 2 * 2].view(-1, 2))
        view = values.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        view = view.conj() if tensor.is_conj() else view
        return view.neg() if tensor.is_neg() else view

    def reinterpreted(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """Bits mean nothing in fp64, so the shadow is rounded into the storage, and starts anew."""
        entry = self.entries.pop(tensor.untyped_storage(), None)
        if entry is not None and tensor.untyped_storage() not in self.input_storages:
            whole = tensor.new_empty(0, dtype=entry.dtype)
            whole.set_(tensor.untyped_storage()).copy_(entry.values)
        view = tensor.view(dtype)
        if is_inexact(view):
            self.entry(view).is_derived = True
        return view

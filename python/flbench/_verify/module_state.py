# SPDX-License-Identifier: Apache-2.0
"""The tensors of the modules that a function is or uses, as further inputs and outputs.

Values are written into the modules' own tensors, so that a closure over one sees them too.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from flbench._harness.calls import Function
from flbench.ops._subclasses import is_plain

_MOST_NESTED_CALLS = 3


def _modules_in(value: Any, name: str, depth: int = 0) -> Iterator[tuple[str, nn.Module]]:
    if isinstance(value, nn.Module):
        yield name, value
    elif inspect.ismethod(value):
        yield from _modules_in(value.__self__, name, depth)
    elif isinstance(value, functools.partial):
        for part in (value.func, *value.args, *value.keywords.values()):
            yield from _modules_in(part, name, depth)
    elif isinstance(value, list | tuple | dict) and depth > 0:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, nn.Module):
                yield f"{name}.{key}", item
    elif inspect.isfunction(value) and depth < _MOST_NESTED_CALLS:
        with suppress(ValueError):  # a variable that has no value yet
            used = inspect.getclosurevars(value)
            defaults = {f"default{i}": item for i, item in enumerate(value.__defaults__ or ())}
            for key, item in {**used.globals, **used.nonlocals, **defaults}.items():
                if (
                    not inspect.isfunction(item)
                    or key in used.nonlocals
                    or item.__module__ == value.__module__
                ):
                    yield from _modules_in(item, key, depth + 1)


def move_modules(function: Function | None, device: torch.device) -> None:
    for _, module in _modules_in(function, ""):
        module.to(device)


def same_values(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and (torch.equal(a, b) or bool(((a == b) | (a != a)).all()))


@dataclass(eq=False)
class Slot:
    """A module's parameter, buffer or other tensor."""

    name: str
    module: nn.Module
    key: str
    tensor: Tensor
    original: Tensor
    is_saved: bool
    """Whether it is in the state_dict."""

    def current(self) -> Tensor:
        """A module may have put another tensor in its place."""
        found: Tensor = getattr(self.module, self.key)
        return found

    def load(self, values: Tensor) -> None:
        if self.current() is not self.tensor:
            setattr(self.module, self.key, self.tensor)
        if not same_values(self.tensor, values.to(self.tensor.dtype)):
            with torch.inference_mode(self.tensor.is_inference()), torch.no_grad():
                self.tensor.copy_(values)


class ModuleState:
    def __init__(self, function: Function | None) -> None:
        self.is_module = isinstance(getattr(function, "__self__", function), nn.Module)
        self.slots: list[Slot] = []
        self.attributes: dict[nn.Module, dict[str, Any]] = {}
        for prefix, root in _modules_in(function, ""):
            for path, module in root.named_modules(prefix=prefix):
                if module not in self.attributes:
                    self._add(path.replace("_orig_mod", ""), module)

    def _add(self, path: str, module: nn.Module) -> None:
        self.attributes[module] = dict(vars(module))
        registered: dict[str, Tensor] = dict(module.named_parameters(recurse=False))
        registered |= dict(module.named_buffers(recurse=False))
        for key, tensor in (vars(module) | registered).items():
            is_state = torch.is_tensor(tensor) and is_plain(tensor) and tensor.is_leaf
            if is_state and all(tensor is not slot.tensor for slot in self.slots):
                name = ".".join(filter(None, (*path.split("."), key)))
                is_saved = key in registered and key not in module._non_persistent_buffers_set
                # Only a momentum of None reads that count, and kernels seldom keep it.
                is_saved &= key != "num_batches_tracked"
                self.slots.append(
                    Slot(name, module, key, tensor, tensor.detach().clone(), is_saved)
                )

    def load_originals(self) -> None:
        for slot in self.slots:
            slot.load(slot.original)

    def restore(self) -> None:
        self.load_originals()
        for module, attributes in self.attributes.items():
            for key in vars(module).keys() - attributes.keys():
                del vars(module)[key]
            vars(module).update(attributes)


@dataclass(frozen=True)
class Link:
    """Where a variant keeps one of the reference's tensors."""

    slot: Slot
    is_transposed: bool = False

    def to_own(self, values: Tensor) -> Tensor:
        return values.T if self.is_transposed else values.reshape(self.slot.tensor.shape)

    def to_reference(self, values: Tensor, model: Tensor) -> Tensor:
        if values.shape != self.slot.tensor.shape:
            return values
        return values.T if self.is_transposed else values.reshape(model.shape)


def _has_shape(theirs: Slot, own: Slot) -> bool:
    return theirs.original.squeeze().shape == own.original.squeeze().shape and (
        theirs.original.is_floating_point() == own.original.is_floating_point()
    )


def _has_values(theirs: Slot, own: Slot) -> bool:
    values = theirs.original.to(own.original)
    return _has_shape(theirs, own) and torch.equal(values.flatten(), own.original.flatten())


def _is_transposed(theirs: Slot, own: Slot) -> bool:
    if theirs.original.dim() != 2 or _has_values(theirs, own):
        return False
    return torch.equal(theirs.original.to(own.original).T, own.original)


_MATCHES: Sequence[Callable[[Slot, Slot], bool]] = (
    lambda theirs, own: theirs.tensor is own.tensor,
    lambda theirs, own: theirs.name == own.name and _has_shape(theirs, own),
    lambda theirs, own: theirs.key == own.key and _has_values(theirs, own),
    lambda theirs, own: _has_values(theirs, own) or _is_transposed(theirs, own),
    lambda theirs, own: theirs.key == own.key and _has_shape(theirs, own),
    lambda theirs, own: theirs.is_saved and own.is_saved and _has_shape(theirs, own),
)


def links_between(reference: ModuleState, variant: ModuleState) -> dict[Slot, Link]:
    """By name, else by values, else in order. The reference's slots are the keys."""
    links: dict[Slot, Link] = {}
    free = list(variant.slots)
    for matches in _MATCHES:
        for theirs in reference.slots:
            own = None if theirs in links else next((s for s in free if matches(theirs, s)), None)
            if own is not None:
                links[theirs] = Link(own, _is_transposed(theirs, own))
                free.remove(own)
    return links

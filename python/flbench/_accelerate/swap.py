# SPDX-License-Identifier: Apache-2.0
"""What accelerate() puts into one module, and when the module's own forward runs instead."""

from collections.abc import Callable
from functools import cache, update_wrapper
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules import module as torch_module

from flbench._accelerate import patches
from flbench.ops._subclasses import is_plain, is_transformed

_DEVICES = ("cpu", "cuda", "flagos")
_BINDING = "_flbench_binding"


class Swap(NamedTuple):
    operator: str
    forward: Callable[..., Any]
    """Takes the module first. It is a function or a dataclass, so that the model can be pickled."""
    bypassed: tuple[str, ...] = ()
    """The functions that it stands in for, besides the class's forward, as patches.py has them."""
    settings: tuple[tuple[str, Any], ...] = ()
    """The module's attributes as they were probed. If one changes, its own forward runs."""
    also: tuple[str, ...] = ()
    """Any further operators."""


class _Watched(NamedTuple):
    owner: Any
    name: str
    original: Any


def _watched(kind: type, swap: Swap) -> tuple[_Watched, ...]:
    owner = next(base for base in kind.__mro__ if "forward" in vars(base))
    path = f"{owner.__module__}:{owner.__qualname__}.forward"
    others = (_Watched(*patches.locate(path), patches.original(path)) for path in swap.bypassed)
    return _Watched(owner, "forward", patches.if_original(vars(owner)["forward"], path)), *others


def _are_intact(module: nn.Module, swap: Swap, watched: tuple[_Watched, ...]) -> bool:
    for name, value in swap.settings:
        if getattr(module, name) != value:
            return False
    for owner, name, original in watched:
        if getattr(owner, name) is not original:
            return False
    return type(module).forward is watched[0].original  # the module may have a new class


def is_patched(module: nn.Module, swap: Swap) -> bool:
    """Whether someone has changed what the swap would stand in for."""
    is_replaced = "forward" in vars(module)
    return is_replaced or any(entry.original is None for entry in _watched(type(module), swap))


def _needs_pytorchs_functions() -> bool:
    """Tracers, exporters and transforms have rules for PyTorch's operators, and none for ours."""
    is_traced: bool = torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
    return is_traced or torch.compiler.is_exporting() or is_transformed()


def _suits_kernels(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return is_plain(value) and (value.is_cuda or value.device.type in _DEVICES)
    return not isinstance(value, torch.fx.Proxy)


@cache
def _swapped_forward(swap: Swap, watched: tuple[_Watched, ...], own: Any) -> Callable[..., Any]:
    """A function that passes for the class's `own` forward wherever it is inspected: Trainer and
    generate() read its signature, and torch.jit.script its source and globals."""
    # transformers' layers checkpoint themselves inside their forward.
    may_checkpoint = hasattr(watched[0].owner, "gradient_checkpointing")

    def choose(module: nn.Module, args: Any, kwargs: Any) -> Any:
        if may_checkpoint and module.training and module.gradient_checkpointing:
            return type(module).forward
        if _are_intact(module, swap, watched) and not _needs_pytorchs_functions():
            for value in (*args, *kwargs.values(), *module._parameters.values()):
                if not _suits_kernels(value):
                    break
            else:
                return swap.forward
        return type(module).forward

    def forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return choose(module, args, kwargs)(module, *args, **kwargs)

    # torch.compile allows each code object only a few graphs, so classes must not share one.
    code = forward.__code__.replace(co_qualname=f"{watched[0].owner.__qualname__}.forward")
    swapped = FunctionType(code, getattr(own, "__globals__", {}), closure=forward.__closure__)
    update_wrapper(swapped, own)
    vars(swapped)["flbench_operator"] = swap.operator  # functools.wraps hands it on to wrappers
    return swapped


class Binding:
    """Gives a module its swapped forward, as a bound method, which is what wrappers and deepcopy
    expect.

    pickle stores a bound method as getattr(module, "forward"). This object comes before it in the
    module's state, and puts the swapped forward there for that getattr to find.
    """

    def __init__(self, module: nn.Module, kind: type[nn.Module], swap: Swap) -> None:
        self.module, self.kind, self.swap = module, kind, swap
        self.watched = _watched(kind, swap)
        self.forward = _swapped_forward(swap, self.watched, kind.forward)
        remove(module)
        vars(module).pop("forward", None)
        vars(module)[_BINDING] = self
        vars(module)["forward"] = MethodType(self.forward, module)
        vars(module)["_replicate_for_data_parallel"] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.module, self.kind, self.swap, self.is_in_place())

    def __call__(self) -> nn.Module:
        """A replica for nn.DataParallel, whose forward would otherwise run the original."""
        replica: nn.Module = type(self.module)._replicate_for_data_parallel(self.module)
        return Binding(replica, self.kind, self.swap).module if self.is_in_place() else replica

    def is_in_place(self) -> bool:
        return getattr(vars(self.module).get("forward"), "__func__", None) is self.forward


def _restore(module: nn.Module, kind: type[nn.Module], swap: Swap, is_in_place: bool) -> Binding:
    binding = Binding(module, kind, swap)
    if not is_in_place:
        del vars(module)["forward"]
    return binding


def remove(module: nn.Module) -> None:
    """Takes the swapped forward out, unless someone has wrapped it since."""
    binding = vars(module).get(_BINDING)
    if binding is not None and binding.is_in_place():
        for name in (_BINDING, "forward", "_replicate_for_data_parallel"):
            del vars(module)[name]


def swap_in(module: nn.Module) -> Swap | None:
    """The one that accelerate() has put there, unless it has been taken out."""
    binding = vars(module).get(_BINDING)
    return binding.swap if binding is not None and "forward" in vars(module) else None


def own_forward(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return type(module).forward(module, *args, **kwargs)


def keeps_type(input: torch.Tensor, *parameters: torch.Tensor | None) -> bool:
    """Whether a kernel works in the input's type: autocast widens some operators to f32."""
    if any(p is not None and p.dtype != input.dtype for p in parameters):
        return False
    return input.dtype == torch.float32 or not torch.is_autocast_enabled(input.device.type)


def is_unobserved(module: nn.Module) -> bool:
    """Whether no hook would notice if a fused operator used its weights and never called it."""
    hooks = (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
        torch_module._global_forward_hooks,
        torch_module._global_forward_pre_hooks,
        torch_module._global_backward_hooks,
        torch_module._global_backward_pre_hooks,
    )
    return not any(hooks) and all(
        p is None or type(p) is nn.Parameter for p in module._parameters.values()
    )


def can_be_fused(module: nn.Module) -> bool:
    """Whether a module is unobserved, and is known to compute its swap's operator."""
    binding = vars(module).get(_BINDING)
    return (
        binding is not None
        and binding.is_in_place()
        and _are_intact(module, binding.swap, binding.watched)
        and is_unobserved(module)
    )

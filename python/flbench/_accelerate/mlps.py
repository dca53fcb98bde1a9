# SPDX-License-Identifier: Apache-2.0
"""A swap for any module that turns out to be a gated MLP. Its projections are still called, so they
may be quantized, sharded or wrapped by PEFT."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from flbench import ops
from flbench._accelerate import activations, probe, source
from flbench._accelerate.swap import Swap, can_be_fused, is_unobserved, own_forward

_STEPS = frozenset(("mul", "chunk", "split", "getitem", "silu", "gelu"))
_FORMS = ("silu", "none", "tanh")
# With fewer, the host's work for a checkpoint would show in the step's time.
RECOMPUTED_ELEMENTS = 1 << 24


def _is_worth_recomputing(gate: Tensor, after: list[nn.Module]) -> bool:
    """Whether a large activation would be kept only for the gradient of a plain linear layer."""
    if torch.compiler.is_compiling() or gate.numel() < RECOMPUTED_ELEMENTS:
        return False
    return bool(
        gate.requires_grad
        and [type(module) for module in after] == [nn.Linear]
        and "forward" not in vars(after[0])
        and is_unobserved(after[0])
        and after[0].weight.requires_grad
    )


@dataclass(frozen=True)
class GatedMlp:
    projections: tuple[str, ...]
    """The two children that read the input, or one that gives both halves."""
    is_gate_first: bool
    activation: str | None
    """The child. None if the forward calls a function."""
    form: str
    """As activations.form_of() gives it."""
    after: tuple[str, ...]
    """The children that follow, in order."""

    def compute(self, kernels: Any, mlp: Any, x: Tensor) -> Any:
        halves = [getattr(mlp, name)(x) for name in self.projections]
        if len(halves) == 1:
            halves = list(halves[0].chunk(2, -1))
        gate, up = halves if self.is_gate_first else halves[::-1]
        after = [getattr(mlp, name) for name in self.after]

        def finish(gate: Tensor, up: Tensor) -> Any:
            is_silu = self.form == "silu"
            x = kernels.swiglu(gate, up) if is_silu else kernels.geglu(gate, up, self.form)
            for module in after:
                x = module(x)
            return x

        if kernels is ops and _is_worth_recomputing(gate, after):
            # The recomputation stops once the layer has saved its input, which is before its GEMM.
            return checkpoint(finish, gate, up, use_reentrant=False, preserve_rng_state=False)
        return finish(gate, up)

    def __call__(self, mlp: Any, *args: Any, **kwargs: Any) -> Any:
        act = None if self.activation is None else getattr(mlp, self.activation)
        is_known = act is None or (activations.form_of(act) == self.form and can_be_fused(act))
        if kwargs or len(args) != 1 or not is_known:
            return own_forward(mlp, *args, **kwargs)
        return self.compute(ops, mlp, args[0])


def _has_gated_shapes(linears: list[Any]) -> bool:
    """Two projections that a third undoes, or one of twice the width."""
    shapes = sorted((child.in_features, child.out_features) for child in linears)
    return any(
        shapes in (sorted([(a, b), (a, b), (b, a)]), sorted([(a, 2 * b), (b, a)]))
        for b, a in shapes
    )


def _confirm(module: nn.Module, linears: list[Any]) -> GatedMlp:
    children = dict(module.named_children())
    forms = {name: form for name, child in children.items() if (form := activations.form_of(child))}
    calls: list[tuple[str, Tensor]] = []
    with probe.probing() as p:

        def logged(name: str) -> Callable[[Tensor], Tensor]:
            width = getattr(children[name], "out_features", None)
            function = activations.function_of(forms[name]) if name in forms else p.opaque(width)

            def child(x: Tensor) -> Tensor:
                calls.append((name, x))
                return function(x)

            return child

        own = probe.stand_in(module, **{name: logged(name) for name in children})
        x = p.rows(linears[0].in_features)
        wanted = probe.run_own(_STEPS, own, x)
        order = calls[: len(calls) // 2]
        projections = tuple(name for name, given in order if given is x)
        activation = next((name for name, _ in order if name in forms), None)
        after = tuple(name for name, given in order if given is not x and name != activation)
        for is_gate_first, form in itertools.product((True, False), _FORMS):
            found = GatedMlp(projections, is_gate_first, activation, form, after)
            if len(projections) in (1, 2) and _computes(p, found, own, x, wanted):
                return found
    raise probe.UnsuitableError("it is not a SiLU or GELU gate")


def _computes(p: probe.Probe, form: GatedMlp, own: Any, x: Tensor, wanted: list[Any]) -> bool:
    found = form.compute(probe.COMPOSED, own, x)
    return all(p.agree(result, found, [x]) for result in wanted)


def find(module: nn.Module) -> Swap | None:
    linears = [child for child in module.children() if hasattr(child, "in_features")]
    if isinstance(module, nn.Sequential | nn.ModuleList) or not _has_gated_shapes(linears):
        return None
    is_square = all(child.in_features == child.out_features for child in linears)
    if is_square and not any(map(activations.form_of, module.children())):  # it is an attention
        return None
    kind, form = type(module), _confirm(module, linears)
    function = f"torch.nn.functional:{'silu' if form.form == 'silu' else 'gelu'}"
    bypassed = (*source.helpers_of(kind.forward, kind), function)
    operator = "swiglu" if form.form == "silu" else "geglu"
    return Swap(operator, form, bypassed, source.settings_of(module))

# SPDX-License-Identifier: Apache-2.0
"""Our attention as a function of transformers' AttentionInterface."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flbench import ops
from flbench._accelerate import patches, probe, source
from flbench._accelerate.padding import hide_unneeded_queries
from flbench.ops._autocast import autocast_dtype

TABLE = "ALL_ATTENTION_FUNCTIONS"
EAGER = "eager_attention_forward"
_SDPA_HOME = "transformers.integrations.sdpa_attention"
_SDPA = f"{_SDPA_HOME}:sdpa_attention_forward"
_PYTORCHS = F.scaled_dot_product_attention
_KNOWN = {"dropout", "scaling", "is_causal", "softcap", "s_aux"}
_FOR_SDPA_ALONE = ("position_bias", "head_mask", "output_attentions")
_original = cache(patches.original)


@cache
def _is_hopper(index: int) -> bool:
    return torch.cuda.get_device_capability(index) == (9, 0)


def _sdpa(*args: Any, **kwargs: Any) -> Any:
    return sys.modules[_SDPA_HOME].sdpa_attention_forward(*args, **kwargs)


def _has_any(kwargs: dict[str, Any], names: tuple[str, ...]) -> bool:
    return any(kwargs.get(name) is not None and kwargs[name] is not False for name in names)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Any, is_causal: bool, kwargs: Any
) -> Any:
    if mask is not None and mask.shape[-1] > key.shape[2]:
        mask = mask[..., : key.shape[2]]
    out = ops.scaled_dot_product_attention(
        query,
        key,
        value,
        mask,
        float(kwargs.get("dropout") or 0),
        is_causal,
        kwargs.get("scaling"),
        query.shape[1] != key.shape[1],
        softcap=kwargs.get("softcap"),
        sinks=kwargs.get("s_aux"),
    )
    return out.transpose(1, 2).contiguous(), None


def attention_forward(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **kwargs: Any
) -> Any:
    """As transformers' `sdpa`, and with the same masks. It also applies a softcap and sinks."""
    if attention_mask is not None:
        hide_unneeded_queries(module, attention_mask)
    if not _has_any(kwargs, ("softcap", "s_aux")):
        # If the call is left to PyTorch, its fused kernels may not take grouped heads with a mask.
        may_be_slow = (
            attention_mask is not None and query.shape[1] != key.shape[1] and not query.is_cpu
        )
        if may_be_slow and query.is_cuda and not torch.compiler.is_compiling():
            dtype = autocast_dtype(query) or query.dtype
            may_be_slow = dtype.itemsize > 2 or not _is_hopper(query.device.index)
        if may_be_slow or _has_any(kwargs, _FOR_SDPA_ALONE):
            return _sdpa(module, query, key, value, attention_mask, **kwargs)
    elif _has_any(kwargs, _FOR_SDPA_ALONE[:2]):
        raise NotImplementedError(
            "flbench's attention takes no position_bias or head_mask beside a softcap or sinks; "
            'use attn_implementation="eager"'
        )
    is_causal = kwargs.get("is_causal")
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    is_causal = bool(is_causal and attention_mask is None and query.shape[2] > 1)
    return _attend(query, key, value, attention_mask, is_causal, kwargs)


def _in_place_of_sdpa(*args: Any, **kwargs: Any) -> Any:
    """A release of transformers may ignore a softcap here, and a swap must do the same."""
    is_usual = len(args) == 5 and not _has_any(kwargs, ("softcap", "s_aux"))
    is_unpatched = F.scaled_dot_product_attention is _PYTORCHS
    return (attention_forward if is_usual and is_unpatched else _sdpa)(*args, **kwargs)


@dataclass(frozen=True)
class Table:
    """In place of a file's table of attention functions. It gives ours for `sdpa`."""

    home: str

    def _chosen(self, function: Any) -> Any:
        return _in_place_of_sdpa if function is _original(_SDPA) else function

    def _own(self) -> Any:
        return getattr(sys.modules[self.home], TABLE)

    def __getitem__(self, name: str) -> Any:
        return self._chosen(self._own()[name])

    def __contains__(self, name: str) -> bool:
        return name in self._own()

    def get(self, *args: Any) -> Any:
        return self._chosen(self._own().get(*args))

    def get_interface(self, *args: Any, **kwargs: Any) -> Any:
        return self._chosen(self._own().get_interface(*args, **kwargs))


@dataclass(frozen=True)
class Eager:
    """In place of the eager attention of a model with a softcap or sinks, which `sdpa` lacks."""

    home: str
    feature: str
    others: tuple[str, ...]
    """The function's arguments that ours has not."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (
            len(args) != 5
            or not _has_any(kwargs, (self.feature,))
            or _has_any(kwargs, (*({"softcap", "s_aux"} - {self.feature}), *self.others))
            or kwargs.get("output_attentions", getattr(args[0].config, "output_attentions", False))
            or kwargs.get("dropout")
        ):
            return getattr(sys.modules[self.home], EAGER)(*args, **kwargs)
        return _attend(args[1], args[2], args[3], args[4], False, kwargs)


def _by_definition(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, softcap: float | None, sinks: Tensor | None
) -> Tensor:
    k, v = (rows.repeat_interleave(q.shape[1] // k.shape[1], 1) for rows in (k, v))
    scores = q @ k.mT * 0.4
    logits = (scores if softcap is None else softcap * (scores / softcap).tanh()) + mask
    if sinks is not None:
        logits = torch.cat([logits, sinks.view(-1, 1, 1).expand(*logits.shape[:-1], 1)], -1)
    return (logits.softmax(-1)[..., : k.shape[2]] @ v).transpose(1, 2)


def confirm_eager(home: str, module: Any, function: Callable[..., Any]) -> Eager | None:
    """None for a model with neither feature."""
    parameters = list(inspect.signature(function).parameters)[5:]
    has_sinks = module._parameters.get("sinks") is not None and "sinks" in source.names_in(function)
    if has_sinks == ("softcap" in parameters):
        return None
    with probe.probing() as p:
        sinks, softcap = (p.normal(4), None) if has_sinks else (None, 1.5)
        own = probe.stand_in(module, sinks=sinks, num_key_value_groups=2)
        q, k, v = p.normal(2, 4, 3, 8), p.normal(2, 2, 5, 8), p.normal(2, 2, 5, 8)
        mask, feature = p.normal(2, 1, 3, 5), "s_aux" if has_sinks else "softcap"
        given = {feature: sinks if has_sinks else softcap}
        wanted = function(own, q, k, v, mask, scaling=0.4, dropout=0.0, **given)[0]
        if not p.agree(wanted, _by_definition(q, k, v, mask, softcap, sinks), [q, k, v, mask]):
            raise probe.UnsuitableError("its eager attention computes something else")
    return Eager(home, feature, tuple(sorted(set(parameters) - _KNOWN - {"kwargs"})))

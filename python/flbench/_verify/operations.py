# SPDX-License-Identifier: Apache-2.0
"""What each ATen operation can lose to rounding, in whatever way an honest kernel computes it."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


RANKING = _names("""argmax argmin bucketize cummax cummin kthvalue max median min mode searchsorted
    sort topk max_pool2d_with_indices max_pool3d_with_indices""")
_EXACT = RANKING | _names("""abs adaptive_max_pool2d adaptive_max_pool3d amax amin aminmax cat ceil
    channel_shuffle clamp clamp_max clamp_min clone complex constant_pad_nd copysign diag_embed
    diagonal_backward embedding fill flip floor gather hardshrink hardtanh hardtanh_backward im2col
    index index_copy index_fill index_select masked_fill masked_scatter masked_select maximum
    minimum nan_to_num neg pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d
    reflection_pad3d relu repeat replication_pad1d replication_pad2d replication_pad3d roll round
    scatter select_backward select_scatter sgn sign slice_backward slice_scatter stack take
    threshold threshold_backward tril triu trunc _unique2 upsample_nearest1d upsample_nearest2d
    upsample_nearest3d where zero index_put _index_put_impl""")
SOFTMAXES = _names("_log_softmax _safe_softmax _softmax")
NORMS = _names("native_batch_norm _native_batch_norm_legit native_group_norm native_layer_norm")
_CASTS = _names("_to_copy copy")
_MATMULS = _names("addbmm addmm addmv baddbmm bmm dot mm mv vdot _addmm_activation")
_ALONG_A_DIM = SOFTMAXES | _names(
    "cumprod cumsum logcumsumexp _log_softmax_backward_data _softmax_backward_data"
)
_REDUCTIONS = _names("""linalg_vector_norm logsumexp mean nansum norm prod std std_mean sum trace
    var var_mean binary_cross_entropy binary_cross_entropy_with_logits""")
# These add up something other than their inputs, which therefore do not stand for the terms.
_SUMS_OF_OTHER_TERMS = SOFTMAXES | _names("cumprod logcumsumexp logsumexp prod")


class Kind(enum.Enum):
    EXACT = enum.auto()
    """It moves, selects or compares values."""
    CAST = enum.auto()
    POINTWISE = enum.auto()
    ACCUMULATING = enum.auto()


class Floor(enum.Enum):
    """An absolute error, for functions that are often computed as a difference: tanh from exp, or
    gelu from 1 + erf."""

    NONE = enum.auto()
    ONE = enum.auto()
    """A rounding of 1."""
    INPUT = enum.auto()
    """A rounding of the first argument."""
    F32_ONE = enum.auto()
    """The same two, but only ever in f32, since tiny results are what these are for."""
    F32_INPUT = enum.auto()


_FLOORS = {
    Floor.ONE: _names("""celu cos elu erf erfc expm1 hardsigmoid log1p log_sigmoid_forward logaddexp
        logcumsumexp logsumexp _log_softmax sin softplus tanh soft_margin_loss
        binary_cross_entropy_with_logits"""),
    Floor.INPUT: _names("""gelu hardswish mish elu_backward gelu_backward hardswish_backward
        log_sigmoid_backward mish_backward silu_backward softplus_backward"""),
    Floor.F32_ONE: _names("sigmoid"),
    Floor.F32_INPUT: _names("silu"),
}


@dataclass(frozen=True)
class Operation:
    name: str
    """Without the marks of an in-place or foreach form."""
    kind: Kind
    floor: Floor
    parameters: tuple[str, ...]
    written: frozenset[str]
    is_random: bool
    is_view: bool
    is_factory: bool
    """Its result does not depend on the values of any tensor."""

    @property
    def is_linear(self) -> bool:
        return self.name in _MATMULS or self.name in ("convolution", "cumsum", "mean", "sum")

    @property
    def sums_its_inputs(self) -> bool:
        return self.name not in _SUMS_OF_OTHER_TERMS


def _is_pointwise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    return (
        any(torch.Tag.pointwise in overload.tags for overload in overloads)
        or name in _FLOORS[Floor.INPUT]
        or name.endswith(("elu", "relu_backward", "sigmoid", "sigmoid_forward", "prelu_kernel"))
    )


@cache
def operation_of(op: OpOverload) -> Operation:
    schema = op._schema
    name = schema.name.partition("::")[2].removeprefix("_foreach_").removesuffix("_")
    kind = Kind.ACCUMULATING
    if name in _EXACT:
        kind = Kind.EXACT
    elif name in _CASTS:
        kind = Kind.CAST
    elif _is_pointwise(name):
        kind = Kind.POINTWISE
    return Operation(
        name,
        kind,
        next((floor for floor, names in _FLOORS.items() if name in names), Floor.NONE),
        tuple(argument.name for argument in schema.arguments),
        frozenset(a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write),
        is_random=torch.Tag.nondeterministic_seeded in op.tags,
        is_view=op.is_view or torch.Tag.inplace_view in op.tags or name == "_unsafe_view",
        is_factory=name.endswith("_like") or name.startswith("new_"),
    )


def kind_of(operation: Operation, named: dict[str, Any]) -> Kind:
    """Some operations that move values add them up on request."""
    adds = named.get("accumulate") or named.get("reduce") in ("add", "multiply")
    return Kind.ACCUMULATING if adds else operation.kind


def terms_of(
    operation: Operation, named: dict[str, Any], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> float:
    """How many terms are added up for one element of the result."""
    name = operation.name
    first = inputs[0]
    if name in _MATMULS:
        return inputs[-2].shape[-1]
    if name.startswith("convolution"):
        weight = named["weight"]
        terms: float = weight.numel() / weight.shape[named["transposed"]]
        return terms if name == "convolution" else max(terms, first.numel() / first.shape[1])
    if name in _ALONG_A_DIM:
        return int(first.shape[named["dim"]]) if first.dim() else 1
    if name.startswith("nll_loss"):
        return int(named["target"].numel())
    if name.lstrip("_").startswith(("upsample", "grid_sampler")):
        return int(max(first.shape[2:])) ** 2  # a coordinate's rounding moves the weights
    if named.get("training") is False or name.endswith("no_training"):
        return 1
    sizes = [output.numel() for output in outputs if output.numel() > 0]
    shrinkage = max(tensor.numel() for tensor in inputs) / min(sizes, default=1)
    if name in _REDUCTIONS or name.endswith(("_norm", "_loss")) or "pool" in name:
        return shrinkage
    return float(max((shrinkage, *first.shape)))

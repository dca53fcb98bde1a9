# SPDX-License-Identifier: Apache-2.0
"""The peers of `--peers`, by operator. Each is imported only if it is asked for."""

import dataclasses
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from flbench._harness.calls import Function
from flbench._harness.operator_variants import Variant
from flbench._harness.signatures import parameters_of
from flbench._specs import UNBUILT
from flbench.ops._operator import COMPOSITIONS

Variants = dict[str, Variant]


def _compile() -> Variants:
    return {
        op: Variant(torch.compile(function, dynamic=False, fullgraph=True), "torch.compile")
        for op, function in COMPOSITIONS.items()
    }


def _liger() -> Variants:
    importlib.import_module("liger_kernel.ops")

    def apply(module: str, name: str, *args: Any) -> Any:
        return getattr(sys.modules[f"liger_kernel.ops.{module}"], f"Liger{name}Function").apply(
            *args
        )

    def geglu(gate: Tensor, up: Tensor, approximate: str) -> Any:
        if approximate != "tanh":
            raise NotImplementedError("it has only the tanh form; add --param approximate=tanh")
        return apply("geglu", "GELUMul", gate, up)

    def cross_entropy(
        x: Tensor,
        target: Tensor,
        weight: Tensor | None,
        reduction: str,
        ignore_index: int,
        label_smoothing: float,
    ) -> Any:
        settings = (ignore_index, 0.0, label_smoothing, reduction)
        return apply("cross_entropy", "CrossEntropy", x, target, weight, *settings)[0].to(x.dtype)

    def linear_cross_entropy(x: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None) -> Any:
        # The last is the type in which the weight's gradient adds up, by default its own.
        args = (x, weight, target, bias, None, -100, 0.0, 0.0, "mean", None, False, torch.float32)
        return apply("fused_linear_cross_entropy", "FusedLinearCrossEntropy", *args)[0].float()

    # The gemma mode works in f32 and rounds once, as PyTorch's rms_norm does.
    functions: dict[str, Function] = {
        "swiglu": lambda gate, up: apply("swiglu", "SiLUMul", gate, up),
        "geglu": geglu,
        "softmax": lambda x: apply("softmax", "Softmax", x),
        "layer_norm": lambda x, w, b, eps: apply("layer_norm", "LayerNorm", x, w, b, eps),
        "rms_norm": lambda x, w, eps: apply("rms_norm", "RMSNorm", x, w, eps, 0.0, "gemma"),
        "add_rms_norm": lambda x, r, w, eps: apply(
            "fused_add_rms_norm", "FusedAddRMSNorm", x, r, w, eps, 0.0, "gemma"
        ),
        "linear_cross_entropy": linear_cross_entropy,
    }
    variants = {op: Variant(f, "liger_kernel", reuses_inputs=True) for op, f in functions.items()}
    early = "it works out its gradient in the forward"
    return variants | {"cross_entropy": Variant(cross_entropy, "liger_kernel", no_backward=early)}


_FLA_MODULES = {
    "chunk_kda": "kda",
    "chunk_gated_delta_rule": "gated_delta_rule",
    "chunk_gated_delta_product": "gated_delta_product",
    "chunk_dplr_delta_rule": "generalized_delta_rule",
    "chunk_iplr_delta_rule": "generalized_delta_rule",
    "chunk_rwkv6": "rwkv6",
    "chunk_rwkv7": "rwkv7",
    "fused_recurrent_kda": "kda",
    "fused_recurrent_gated_delta_rule": "gated_delta_rule",
    "fused_recurrent_dplr_delta_rule": "generalized_delta_rule",
    "fused_recurrent_rwkv7": "rwkv7",
    "solve_tril": "utils",
    "fused_addcmul_rwkv7": "rwkv7.fused_addcmul",
    "channel_mixing_rwkv7": "rwkv7.channel_mixing",
}


def fla_function(op: str) -> Function:
    """flash-linear-attention's own function of this name."""
    function: Function = getattr(importlib.import_module(f"fla.ops.{_FLA_MODULES[op]}"), op)
    return function


def _fla_operator(op: str) -> Function:
    """It takes the primitive's arguments."""
    names = [parameter.name for parameter in parameters_of(op)]

    def call(*args: Any) -> Any:
        named = {name: arg for name, arg in zip(names, args, strict=False) if arg is not None}
        if "A_log" in named:
            named["use_gate_in_kernel"] = True
        result = fla_function(op)(**named)
        return result[0] if op == "channel_mixing_rwkv7" else result

    return call


def _fla() -> Variants:
    activations = importlib.import_module("fla.modules.activations")
    losses = importlib.import_module("fla.modules")
    norms = sys.modules[losses.LayerNorm.__module__]
    fused_loss, fused_head = losses.FusedCrossEntropyLoss(), losses.FusedLinearCrossEntropyLoss()
    functions: dict[str, Function] = {
        "silu": lambda x: activations.swish(x),
        "swiglu": lambda gate, up: activations.swiglu(gate, up),
        "layer_norm": lambda x, w, b, eps: norms.layer_norm(x, w, b, eps=eps),
        "rms_norm": lambda x, w, eps: norms.rms_norm(x, w, None, eps=eps),
        "add_rms_norm": lambda x, r, w, eps: norms.rms_norm(x, w, None, r, eps, prenorm=True),
        "cross_entropy": lambda x, target: fused_loss(x, target).to(x.dtype),
        "linear_cross_entropy": lambda x, weight, target, bias: fused_head(
            x, target, weight, bias
        ).float(),
    }
    functions |= {op: _fla_operator(op) for op in _FLA_MODULES if op not in UNBUILT}
    return {op: Variant(function, "fla") for op, function in functions.items()}


def _flashinfer() -> Variants:
    sampling = importlib.import_module("flashinfer.sampling")
    norm = importlib.import_module("flashinfer.norm")

    def sample(
        logits: Tensor, temperature: float, top_k: int, top_p: float, seeds: Tensor | None
    ) -> Any:
        """It draws from PyTorch's generator."""
        if temperature == 0:
            raise NotImplementedError("it has no greedy form")
        scaled = logits.float() / temperature
        if top_k > 0:
            return sampling.top_k_top_p_sampling_from_logits(scaled, top_k, top_p).long()
        return sampling.top_p_sampling_from_probs(sampling.softmax(scaled), top_p).long()

    forward_only = "it has no backward"
    return {
        "sample": Variant(sample, "flashinfer"),
        "rms_norm": Variant(
            lambda x, w, eps: norm.rmsnorm(x, w, eps), "flashinfer", no_backward=forward_only
        ),
    }


def _deep_gemm() -> Variants:
    library = importlib.import_module("deep_gemm")

    def multiply(
        input: Tensor,
        weight: Tensor,
        input_scale: Tensor,
        weight_scale: Tensor,
        out_dtype: torch.dtype,
    ) -> Tensor:
        out = input.new_empty(len(input), len(weight), dtype=out_dtype)
        library.fp8_gemm_nt((input, input_scale), (weight, weight_scale), out)
        return out

    return {"blockwise_scaled_mm": Variant(multiply, "deep_gemm")}


def _sdpa(backend: SDPBackend) -> Variants:
    """PyTorch's attention, held to one backend. It raises on a call that the backend declines."""
    op = "scaled_dot_product_attention"
    return {op: Variant(sdpa_kernel(backend)(COMPOSITIONS[op]), f"SDPBackend.{backend.name}")}


_PEERS: dict[str, Callable[[], Variants]] = {
    "compile": _compile,
    "liger": _liger,
    "fla": _fla,
    "flashinfer": _flashinfer,
    "deepgemm": _deep_gemm,
    "sdpa_flash": functools.partial(_sdpa, SDPBackend.FLASH_ATTENTION),
    "sdpa_cudnn": functools.partial(_sdpa, SDPBackend.CUDNN_ATTENTION),
    "sdpa_efficient": functools.partial(_sdpa, SDPBackend.EFFICIENT_ATTENTION),
}
_RUN_ON_A_CPU = ("compile", "sdpa_flash")


def _skipping_errors(function: Function) -> Function:
    """A case that a peer cannot take is no failure of the user's run."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except NotImplementedError:
            raise
        except Exception as error:
            raise NotImplementedError(f"it raised {type(error).__name__}: {error}") from error

    return call


def compiled(reference: Function) -> Function:
    """The peer `compile` of a user's reference. That may have graph breaks, and its random numbers
    must stay those of eager mode."""
    function = torch.compile(reference, dynamic=False, options={"fallback_random": True})

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__qualname__ = "torch.compile"
    return _skipping_errors(call)


def variants_of(peer: str, device: torch.device) -> Variants:
    """Raises ImportError, which says why, if it cannot run here."""
    if peer not in _RUN_ON_A_CPU and device.type != "cuda":
        raise ImportError("it needs a GPU")
    try:
        found = _PEERS[peer]()
    except ModuleNotFoundError as error:
        raise ImportError(f"{error.name} is not installed") from error
    except AttributeError as error:
        raise ImportError(f"its version is not one that flbench knows: {error}") from error
    return {
        op: dataclasses.replace(variant, function=_skipping_errors(variant.function))
        for op, variant in found.items()
        if op not in UNBUILT
    }

# SPDX-License-Identifier: Apache-2.0
"""Runs any PyTorch code wholly in fp64, whatever types it names.

The code runs as written, so it sees its own types and draws its own random numbers. Beside each
floating-point storage is a shadow in fp64, on which every operation is repeated. Whatever is
discrete, such as an index, a comparison or `.item()`, comes from the shadows.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from flbench._verify.operations import (
    RANKING,
    operation_of,
)
from flbench._verify.rounding import Rounding
from flbench._verify.shadow_call import Named, ShadowCall
from flbench._verify.shadow_storage import Shadows


@contextmanager
def _switched(owner: Any, getter: str, setter: str, value: bool) -> Iterator[None]:
    before = getattr(owner, getter)()
    getattr(owner, setter)(value)
    try:
        yield
    finally:
        getattr(owner, setter)(before)


@contextmanager
def _libraries_enabled(is_enabled: bool) -> Iterator[None]:
    with (
        _switched(torch._C, "_get_mkldnn_enabled", "_set_mkldnn_enabled", is_enabled),
        _switched(torch._C, "_get_cudnn_enabled", "_set_cudnn_enabled", is_enabled),
    ):
        yield


@contextmanager
def unfused_attention() -> Iterator[None]:
    """In the operands' own type, as a kernel's tensor cores take the weights."""
    flag = "_math_sdp_allow_fp16_bf16_reduction"
    with (
        sdpa_kernel(SDPBackend.MATH),
        _switched(torch._C, f"_get{flag}", f"_set{flag}", True),
        _switched(torch.backends.mha, "get_fastpath_enabled", "set_fastpath_enabled", False),
    ):
        yield


class Shadow(TorchDispatchMode):
    """Without `rounding`, the shadows are exact to fp64."""

    def __init__(self, inputs: Sequence[Tensor], rounding: Rounding | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.rounding = rounding
        self.shadows = Shadows(inputs)
        self.has_ranked = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it, and that takes seconds

    @contextmanager
    def running(self) -> Iterator[None]:
        """Fused operations that have no fp64 form, such as cuDNN's LSTM, are not chosen."""
        with ExitStack() as stack:
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(unfused_attention())
            stack.enter_context(_libraries_enabled(False))
            stack.enter_context(self)
            yield

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Sequence[Any] = (), kwargs: Named | None = None
    ) -> Any:
        operation = operation_of(func)
        kwargs = kwargs or {}
        if func is torch.ops.aten.view.dtype:
            return self.shadows.reinterpreted(*args)
        if operation.is_view or (operation.is_factory and not operation.is_random):
            return func(*args, **kwargs)
        named = dict(zip(operation.parameters, args, strict=False)) | kwargs
        call = ShadowCall(self.shadows, self.rounding, func, operation, named)
        self.has_ranked |= operation.name in RANKING and bool(call.inputs)
        with _libraries_enabled(True):
            return call.run()

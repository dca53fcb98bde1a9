# SPDX-License-Identifier: Apache-2.0
"""PyTorch's process-wide switches, which the harness pins and the caller gets back."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


def _switches() -> list[tuple[Any, str]]:
    """Each of the older ones sets some of the newer, so they come first."""
    backends = torch.backends
    matmul = backends.cuda.matmul
    mkldnn: Any = backends.mkldnn
    cudnn: Any = backends.cudnn
    newer = (
        backends,
        cudnn,
        mkldnn,
        mkldnn.matmul,
        mkldnn.conv,
        mkldnn.rnn,
        cudnn.conv,
        cudnn.rnn,
        matmul,
    )
    return [
        (backends.cudnn, "allow_tf32"),
        (matmul, "allow_fp16_accumulation"),
        *((owner, "fp32_precision") for owner in newer),
    ]


def _keep_precision(stack: ExitStack) -> None:
    matmul = torch.backends.cuda.matmul
    for name in (
        "allow_fp16_reduced_precision_reduction",
        "allow_bf16_reduced_precision_reduction",
    ):
        stack.callback(
            setattr, matmul, name, (getattr(matmul, name), getattr(matmul, f"{name}_split_k"))
        )
    # An older switch cannot be read once a newer one has been set apart from it.
    for owner, name in reversed(_switches()):
        with suppress(RuntimeError):
            stack.callback(setattr, owner, name, getattr(owner, name))
    with suppress(RuntimeError):
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())


def compiles_every_case(repeats: bool) -> ExitStack:
    """Past its limit, torch.compile would fall back to eager and still be timed under its name. A
    trial with another scalar must not leave it with slower, dynamic code. And a backward that is
    to be repeated cannot give up its buffers."""
    stack = ExitStack()
    if "torch._dynamo" in sys.modules:
        limits = {
            "recompile_limit": 10**6,
            "accumulated_recompile_limit": 10**6,
            "specialize_float": True,
        }
        stack.enter_context(sys.modules["torch._dynamo"].config.patch(limits))
    if repeats and "torch._functorch.config" in sys.modules:
        stack.enter_context(sys.modules["torch._functorch.config"].patch(donated_buffer=False))
    return stack


@contextmanager
def pinned(device: torch.device, repeats: bool) -> Iterator[None]:
    with ExitStack() as stack:
        _keep_precision(stack)
        torch.set_float32_matmul_precision("highest")
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.enter_context(compiles_every_case(repeats))
        gpus = [device] if device.type == "cuda" else []
        stack.enter_context(torch.random.fork_rng(gpus))
        is_grad_enabled = torch.is_grad_enabled()
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(is_grad_enabled))
        stack.enter_context(torch.autocast(device.type, enabled=False))
        if gpus:
            stack.enter_context(torch.cuda.device(device))
            stack.callback(torch.cuda.empty_cache)
        yield

#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Times attention on a CUDA GPU against rivals that are not `stock`, in bf16.

    scripts/attention_rivals.py [dense] [packed] [window] [decode] [memory]

gpu_timing.py says how a time is taken. This verifies nothing: `flbench verify` does, on the same
kernels.
"""

import os
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import torch
import torch.nn.functional as F
from gpu_timing import Function, backward_of, forward_of, microseconds, normal, run_studies
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

os.environ["FLAGOS_STRICT"] = "1"
from flbench import ops

ours: Function = ops.scaled_dot_product_attention


def compare(case: str, pairs: float, rivals: dict[str, tuple[Function, Sequence[Tensor]]]) -> None:
    """`pairs` counts each query with each key that it sees. The first rival is ours."""
    width, _, value_width = (tensor.shape[-1] for tensor in next(iter(rivals.values()))[1])
    for name, channels, make in [
        ("forward", width + value_width, forward_of),
        ("backward", 3 * width + 2 * value_width, backward_of),
    ]:
        times = microseconds({rival: make(*call) for rival, call in rivals.items()})
        own = times.pop("ours")
        others = ", ".join(
            f"{rival} {time:.0f} us ({time / own:.2f}x)" for rival, time in times.items()
        )
        print(f"{case} {name}: {own:.0f} us, {2e-6 * pairs * channels / own:.0f} TFLOP/s; {others}")


def by(backend: SDPBackend, is_causal: bool) -> Function:
    def call(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    return call


def dense() -> None:
    cases = [(16, 128, 128, False), (16, 128, 128, True), (32, 64, 64, True), (16, 192, 128, True)]
    for heads, width, value_width, is_causal in cases:
        qkv = [normal(4, heads, 4096, channels) for channels in (width, width, value_width)]
        rivals: dict[str, Function] = {
            "ours": partial(ours, is_causal=is_causal),
            "cuDNN": by(SDPBackend.CUDNN_ATTENTION, is_causal),
        }
        if width == value_width:
            rivals["FlashAttention-2"] = by(SDPBackend.FLASH_ATTENTION, is_causal)
        case = f"4x{heads}x4096 {width}/{value_width}{' causal' * is_causal}"
        pairs = 4 * heads * 4096 * (4097 / 2 if is_causal else 4096)
        compare(case, pairs, {name: (function, qkv) for name, function in rivals.items()})


def packed() -> None:
    lengths = [128 * (1 + 13 * i % 32) for i in range(32)]
    offsets = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device="cuda")
    tokens = [normal(sum(lengths), 16, 128) for _ in range(3)]
    padded = [normal(32, 16, 4096, 128) for _ in range(3)]

    def by_variant(variant: str) -> Function:
        call = partial(ops.varlen_attention, max_seqlen=4096, is_causal=True, variant=variant)
        return lambda q, k, v: call(q, k, v, offsets)[0]

    rivals: dict[str, tuple[Function, Sequence[Tensor]]] = {
        "ours": (by_variant("optimized"), tokens),
        "stock, padded": (partial(F.scaled_dot_product_attention, is_causal=True), padded),
        "FlashAttention-2, packed": (by_variant("stock"), tokens),
    }
    compare("32 packed sequences", 16 * sum(n * (n + 1) / 2 for n in lengths), rivals)


def window() -> None:
    qkv = [normal(1, 16, 16384, 128) for _ in range(3)]
    mask = torch.ones(16384, 16384, dtype=torch.bool, device="cuda").tril().triu(-1023)
    bias = mask.bfloat16().log()
    rivals: dict[str, tuple[Function, Sequence[Tensor]]] = {
        "ours": (partial(ours, is_causal=True, window_size=(1023, 0)), qkv),
        "stock, with the mask": (partial(F.scaled_dot_product_attention, attn_mask=bias), qkv),
    }
    compare("window of 1024 in 16384", 16 * mask.sum().item(), rivals)


def decode() -> None:
    q, k, v = normal(32, 32, 128), normal(16384, 16, 8, 128), normal(16384, 16, 8, 128)
    table = torch.randperm(16384, device="cuda").int().view(32, -1)
    lengths = torch.full((32,), 8192, dtype=torch.int32, device="cuda")
    call = partial(ops.paged_decode_attention, q, k, v, table, lengths)
    # The copy moves as many bytes as the two caches hold.
    times = microseconds({"ours": call, "copy": partial(torch.empty_like(k).copy_, k)})
    rate, share = 2e-3 * k.nbytes / times["ours"], times["copy"] / times["ours"]
    print(f"decode: {times['ours']:.0f} us, {rate:.0f} GB/s, {share:.0%} of a copy's bandwidth")


def memory() -> None:
    for length in (4096, 40960):
        *qkv, dout = (normal(1, 16, length, 128).requires_grad_() for _ in range(4))
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        torch.autograd.grad(ours(*qkv, is_causal=True), qkv, dout)
        extra = (torch.cuda.max_memory_allocated() - before) / 2**20
        print(f"both passes at length {length}: {extra:.0f} MiB beyond the inputs")


if __name__ == "__main__":
    run_studies(dense, packed, window, decode, memory)

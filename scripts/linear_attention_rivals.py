#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Times linear attention on a CUDA GPU against flash-linear-attention (FLA) and `stock`, in bf16.

    scripts/linear_attention_rivals.py [first_call|delta|long|family|solve|decode|mixing]...

gpu_timing.py says how a time is taken. Beside FLA's is the largest relative RMS difference between
its results and ours. FLA is left out if it is not installed, or refuses the call.
"""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from gpu_timing import Function, backward_of, forward_of, microseconds, normal, run_studies
from torch import Tensor
from torch.utils._pytree import tree_leaves

os.environ["FLAGOS_STRICT"] = "1"
from flbench import ops
from flbench._peers import fla_function

FULL = (4, 4096, 32, 128)
Shape = tuple[int, int, int, int]
Timed = Callable[[Function, Sequence[Tensor]], Callable[[], object]]


def operands(op: str, shape: Shape) -> dict[str, Tensor]:
    batch, tokens, heads, width = shape
    steps = (batch, tokens * (2 if "product" in op else 1), heads, width)
    q, k, a = (F.normalize(normal(*sizes), dim=-1) for sizes in (shape, steps, steps))
    g = F.logsigmoid(normal(*shape).float())
    v, beta, b = normal(*steps), normal(*steps[:3]).sigmoid(), -a * normal(*steps).sigmoid()
    if "kda" in op or "gated" in op:
        return {
            "q": q,
            "k": k,
            "v": v,
            "g": g if "kda" in op else g[..., 0].contiguous(),
            "beta": beta,
        }
    if "rwkv" in op:
        own = {"u": normal(heads, width)} if "rwkv6" in op else {"a": a, "b": b}
        return {"r": q, "k": k, "v": v, "w": g, **own}
    return {"q": q, "k": k, "v": v, "a": a, "b": b} | ({"gk": g} if "dplr" in op else {})


def difference(theirs: object, ours: object) -> float:
    pairs = zip(tree_leaves(theirs), tree_leaves(ours), strict=True)
    return max(float((x.float() - y).norm() / x.float().norm()) for x, y in pairs if x is not None)


def compare(
    op: str, named: dict[str, Tensor], timed: Timed = forward_of, moved: int = 0, **settings: Any
) -> None:
    """`moved` is the bytes that a copy should move, to be timed beside it."""

    def call_of(function: Callable[..., Any], **more: Any) -> Callable[[], object]:
        def call(*tensors: Tensor) -> Any:
            results = function(**dict(zip(named, tensors, strict=True)), **settings, **more)
            return results[0] if timed is backward_of else results

        torch.manual_seed(0)  # so that each backward is given the same gradient
        return timed(call, list(named.values()))

    calls = {"ours": call_of(getattr(ops, op))}
    try:
        theirs = call_of(fla_function(op))
        note = f"FLA differs by {difference(theirs(), calls['ours']()):.1e}"
        calls["FLA"] = theirs
    except Exception as error:
        note = f"no FLA: {type(error).__name__} {str(error)[:80]}"
    if moved:
        calls["copy"] = normal(moved // 4).clone
    times = microseconds(calls)
    if timed is forward_of:  # too slow to take turns
        times |= microseconds({"stock": call_of(getattr(ops, op), variant="stock")}, 3)
    own = times.pop("ours")
    others = "".join(f"{rival} {us:.0f} us ({us / own:.2f}x), " for rival, us in times.items())
    case = [op, "x".join(map(str, next(iter(named.values())).shape)), timed.__name__[:-3]]
    print(f"{' '.join(case)}: {own:.0f} us; {others}{note}", flush=True)


def first_call() -> None:
    """It is the first only as the first study."""
    named = {name: x.requires_grad_() for name, x in operands("kda", FULL).items()}
    # PyTorch imports hundreds of modules when it is first given a gradient, for any operator.
    torch.autograd.grad(named["beta"].clone(), named["beta"], named["beta"].detach())
    kda: Callable[..., Any] = ops.chunk_kda
    torch.cuda.synchronize()
    start = time.perf_counter()
    out = kda(**named)[0]
    torch.autograd.grad(out, list(named.values()), out.detach())
    torch.cuda.synchronize()
    print(f"the first forward and backward of chunk_kda: {time.perf_counter() - start:.3f} s")


def both_passes(shape: Shape) -> None:
    for op in ("chunk_kda", "chunk_gated_delta_rule"):
        for timed in (forward_of, backward_of):
            compare(op, operands(op, shape), timed)


def delta() -> None:
    both_passes(FULL)


def long() -> None:
    both_passes((1, 32768, 16, 128))


def family() -> None:
    for op in ("chunk_dplr_delta_rule", "chunk_iplr_delta_rule", "chunk_rwkv6", "chunk_rwkv7"):
        compare(op, operands(op, FULL))
    compare("chunk_gated_delta_product", operands("gated_delta_product", FULL), num_householder=2)


def solve() -> None:
    chunks = (normal(4, 64, 32, 64, 64).float() / 10).tril(-1)
    lower = chunks.transpose(2, 3).flatten(1, 2).contiguous()
    compare("solve_tril", {"A": lower}, moved=2 * lower.nbytes)


def decode() -> None:
    state = normal(64, 32, 128, 128).float()
    for rule in ("kda", "gated_delta_rule", "dplr_delta_rule", "rwkv7"):
        named = operands(rule, (64, 1, 32, 128)) | {"initial_state": state}
        compare(f"fused_recurrent_{rule}", named, moved=2 * state.nbytes, output_final_state=True)


def mixing() -> None:
    x, mix = normal(4, 4096, 2048), normal(1, 1, 2048).sigmoid()
    vectors = dict.fromkeys(("xr", "xw", "xk", "xv", "xa", "xg"), mix)
    named = {"hidden_states": x, "delta": x.flip(1), **vectors}
    compare("fused_addcmul_rwkv7", named, moved=8 * x.nbytes)
    weights = {"key_weight": normal(2048, 8192) / 45, "value_weight": normal(8192, 2048) / 90}
    compare("channel_mixing_rwkv7", {"x": x, "x_prev": normal(4, 2048), "x_k": mix, **weights})


if __name__ == "__main__":
    run_studies(first_call, delta, long, family, solve, decode, mixing)

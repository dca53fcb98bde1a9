# SPDX-License-Identifier: Apache-2.0
"""What flash-linear-attention's arguments mean for the primitives of linear attention."""

from typing import Any

import torch
from torch import Tensor

import flbench._native  # noqa: F401  (defines torch.ops.flbench)

Results = tuple[Tensor, Tensor | None]

# These choose among FLA's own kernels, and change no result.
_HINTS = (
    "chunk_indices",
    "chunk_size",
    "cu_seqlens_cpu",
    "disable_recompute",
    "max_num_seqs",
    "safe_gate",
    "use_graph",
)


def refuse(op: str, **arguments: Any) -> None:
    """Raises for the first that is not a hint, None or False."""
    for name, value in arguments.items():
        if name not in _HINTS and value is not None and value is not False:
            raise NotImplementedError(f"flbench.ops.{op} does not support `{name}`; leave it out")


def is_v_first(kwargs: dict[str, Any]) -> bool:
    """Takes `state_v_first` out of the arguments, under its older name too."""
    flags = [kwargs.pop(name, False) for name in ("state_v_first", "transpose_state_layout")]
    return any(flags)


def run(
    op: str,
    operands: list[Any],
    scale: float | None,
    initial_state: Tensor | None,
    output_final_state: bool,
    cu_seqlens: Tensor | None,
    kwargs: dict[str, Any],
    **settings: Any,
) -> Results:
    """`kwargs` are those of the caller's that remain."""
    variant = kwargs.pop("variant", None)
    is_turned = is_v_first(kwargs)
    refuse(op, **kwargs)
    if is_turned and initial_state is not None:
        initial_state = initial_state.mT
    out, state = getattr(torch.ops.flbench, op).default(
        *operands, scale, initial_state, output_final_state, cu_seqlens, **settings, variant=variant
    )
    if not output_final_state:
        return out, None
    return out, state.mT.contiguous() if is_turned else state


def strengths(op: str, beta: Tensor, is_logit: bool, allow_neg_eigval: bool) -> Tensor:
    if allow_neg_eigval and not is_logit:
        raise ValueError(f"{op}: allow_neg_eigval needs use_beta_sigmoid_in_kernel=True")
    if not is_logit:
        return beta
    share = beta.to(torch.promote_types(beta.dtype, torch.float32)).sigmoid()
    return 2 * share if allow_neg_eigval else share


def fused_gate(op: str, is_used: bool, A_log: Tensor | None, **others: Any) -> dict[str, Any]:
    """As in FLA, they are ignored unless it is used."""
    if is_used and A_log is None:
        raise ValueError(f"{op}: use_gate_in_kernel=True needs A_log")
    return {"A_log": A_log, **others} if is_used else {}


def kda_gate(v: Tensor, is_used: bool, A_log: Tensor | None, **others: Any) -> dict[str, Any]:
    """KDA's fused gate alone may go without A_log, and then has a rate of 1."""
    if is_used and A_log is None:
        A_log = v.new_zeros(v.shape[2:3], dtype=torch.float32)
    return fused_gate("kda", is_used, A_log, **others)

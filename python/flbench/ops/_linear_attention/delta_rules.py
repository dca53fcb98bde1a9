# SPDX-License-Identifier: Apache-2.0
"""The delta rules of flbench.ops, with flash-linear-attention's arguments in its order."""

from typing import Any

from torch import Tensor
from torch.nn.functional import softplus

from flbench.ops._autocast import cast
from flbench.ops._linear_attention.fla_arguments import (
    Results,
    fused_gate,
    kda_gate,
    refuse,
    run,
    strengths,
)
from flbench.ops._linear_attention.fla_reductions import run_by_value_channel, run_keeping_states

__all__ = [
    "chunk_delta_rule",
    "chunk_gated_delta_product",
    "chunk_gated_delta_rule",
    "chunk_kda",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_kda",
]


def chunk_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    cp_context: Any = None,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    **kwargs: Any,
) -> Any:
    """S = diag(exp g) S; S += beta k (v - S'k)'; out = scale S'q. Returns out and the last S.

    q and k are [batch, tokens, key heads, K], v is [batch, tokens, heads, V], g is [batch, tokens,
    heads, K], beta is [batch, tokens, heads], and a state is [sequences, heads, K, V]. With
    `return_intermediate_states`, a third result has the state before each chunk.
    """
    op = "chunk_kda"
    refuse(op, cp_context=cp_context)
    beta = strengths(op, beta, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    gate = kda_gate(v, use_gate_in_kernel, A_log, dt_bias=dt_bias, lower_bound=lower_bound)
    kwargs["state_v_first"] = state_v_first
    common = (scale, initial_state, output_final_state, cu_seqlens, kwargs)
    operands = [*cast(q, k, v), g, beta]
    runner = run_keeping_states if return_intermediate_states else run
    return runner(op, operands, *common, use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel, **gate)


def fused_recurrent_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> Results:
    """As chunk_kda, a token at a time. For decoding."""
    op = "fused_recurrent_kda"
    beta = strengths(op, beta, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    gate = kda_gate(v, use_gate_in_kernel, A_log, dt_bias=dt_bias, lower_bound=lower_bound)
    kwargs["state_v_first"] = state_v_first
    common = (scale, initial_state, output_final_state, cu_seqlens, kwargs)
    operands = [*cast(q, k, v), g, beta]
    runner = run_by_value_channel if beta.dim() == 4 else run
    return runner(op, operands, *common, use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel, **gate)


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: Any = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    **kwargs: Any,
) -> Any:
    """As chunk_kda, with one log decay for each head: g is [batch, tokens, heads], or None."""
    op = "chunk_gated_delta_rule"
    refuse(op, cp_context=cp_context)
    beta = strengths(op, beta, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    gate = fused_gate(op, use_gate_in_kernel, A_log, dt_bias=dt_bias)
    kwargs["state_v_first"] = state_v_first
    common = (scale, initial_state, output_final_state, cu_seqlens, kwargs)
    operands = [*cast(q, k, v), g, beta]
    runner = run_keeping_states if return_intermediate_states else run
    return runner(op, operands, *common, use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel, **gate)


def chunk_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    **kwargs: Any,
) -> Results:
    """As chunk_gated_delta_rule, with no decay."""
    operands = [*cast(q, k, v), None, beta]
    common = (scale, initial_state, output_final_state, cu_seqlens, kwargs)
    return run(
        "chunk_gated_delta_rule", operands, *common, use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel
    )


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> Results:
    """As chunk_gated_delta_rule, a token at a time. For decoding. `beta` defaults to 1, and may be
    given for each value channel. `gk` and `gv` add a log decay for each key or value channel."""
    op = "fused_recurrent_gated_delta_rule"
    beta = v.new_ones(v.shape[:-1]) if beta is None else beta
    beta = strengths(op, beta, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    gate = fused_gate(op, use_gate_in_kernel, A_log, dt_bias=dt_bias)
    if gate and g is None:
        raise ValueError(f"{op}: use_gate_in_kernel=True needs g")
    if gate and g is not None and (gk is not None or gv is not None):
        # The kernels would take the sum of all the decays for the raw gate.
        raw = g.float() if dt_bias is None else g.float() + dt_bias.flatten()
        g, gate = -gate["A_log"].flatten().float().exp() * softplus(raw), {}
    settings = {"use_qk_l2norm_in_kernel": use_qk_l2norm_in_kernel, **gate}
    if gk is not None:
        op, g = "fused_recurrent_kda", gk if g is None else gk.float() + g.unsqueeze(-1)
    kwargs["state_v_first"] = state_v_first
    common = (scale, initial_state, output_final_state, cu_seqlens, kwargs)
    operands = [*cast(q, k, v), g, beta]
    if gv is not None or beta.dim() == 4:
        return run_by_value_channel(op, operands, *common, gv=gv, **settings)
    return run(op, operands, *common, **settings)


def chunk_gated_delta_product(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor,
    num_householder: int,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    cp_context: Any = None,
    **kwargs: Any,
) -> Results:
    """As chunk_gated_delta_rule, with `num_householder` updates after each token's decay. k, v and
    beta have a row for each update."""
    refuse("chunk_gated_delta_product", cp_context=cp_context)
    operands = [*cast(q, k, v), g, beta, num_householder]
    common = (scale, initial_state, output_final_state, cu_seqlens, kwargs)
    return run(
        "chunk_gated_delta_product",
        operands,
        *common,
        use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
    )

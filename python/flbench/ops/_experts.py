# SPDX-License-Identifier: Apache-2.0
"""The mixture-of-experts layer of flbench.ops."""

import torch
from torch import Tensor

from flbench.ops import _compositions
from flbench.ops._autocast import cast
from flbench.ops._subclasses import declines

__all__ = ["moe"]


def moe(
    input: Tensor,
    expert_ids: Tensor,
    routing_weights: Tensor,
    gate_up_weight: Tensor,
    down_weight: Tensor,
    activation: str = "silu",
    *,
    variant: str | None = None,
) -> Tensor:
    """Each token's sum, over its experts e, of its routing weight times
    linear(activation(gate) * up, down_weight[e]). linear(input, gate_up_weight[e]) is gate and up.

    The input is [tokens, hidden], and the ids and routing weights are [tokens, top_k]. The experts'
    weights are [experts, 2 * intermediate, hidden] and [experts, hidden, intermediate]. An id equal
    to the number of experts stands for none. `activation` is "silu", "gelu" or "gelu_tanh".
    """
    routing = (expert_ids, routing_weights)
    if declines("moe", variant, input, *routing, gate_up_weight, down_weight):
        return _compositions.moe(input, *routing, gate_up_weight, down_weight, activation)
    rows, *weights = cast(input, gate_up_weight, down_weight)
    result: Tensor = torch.ops.flbench.moe.default(
        rows, *routing, *weights, activation, variant=variant
    )
    return result

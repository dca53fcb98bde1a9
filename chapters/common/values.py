# SPDX-License-Identifier: Apache-2.0
"""Random values that follow the harness's names for inputs."""

from functools import lru_cache

import torch

from flbench import Inputs


@lru_cache(maxsize=8)
def _drawn(seed: int, elements: int, device: torch.device) -> torch.Tensor:
    return torch.randn(elements, generator=torch.Generator(device).manual_seed(seed), device=device)


def normal_values(inputs: Inputs, which: int, elements: int, device: torch.device) -> torch.Tensor:
    """A new tensor. `which` tells apart the several that a problem has."""
    values = _drawn(inputs.seed + 1_000_003 * which, elements, device).roll(inputs.shuffle)
    if inputs.edit:
        values[inputs.edit % elements] += 1
    return values

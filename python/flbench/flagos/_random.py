# SPDX-License-Identifier: Apache-2.0
"""Random numbers come from the backing device's generators, so seeded results equal its own."""

from collections.abc import Iterable

import torch

from flbench.flagos._devices import ON_GPU, Device, device_count, index_of


def manual_seed(seed: int) -> None:
    if ON_GPU:
        torch.cuda.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    if ON_GPU:
        torch.cuda.manual_seed_all(seed)
    else:
        manual_seed(seed)


def seed() -> None:
    if ON_GPU:
        torch.cuda.seed()
    else:
        torch.default_generator.seed()


def seed_all() -> None:
    if ON_GPU:
        torch.cuda.seed_all()
    else:
        seed()


def initial_seed() -> int:
    return torch.cuda.initial_seed() if ON_GPU else torch.initial_seed()


def get_rng_state(device: Device = None) -> torch.Tensor:
    index = index_of(device)
    return torch.cuda.get_rng_state(index) if ON_GPU else torch.get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    index = index_of(device)
    if ON_GPU:
        torch.cuda.set_rng_state(new_state, index)
    else:
        torch.set_rng_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)

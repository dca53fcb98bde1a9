# SPDX-License-Identifier: Apache-2.0
"""A prompt to be continued, and the record of when each of its tokens came."""

import time
from dataclasses import dataclass, field

from chapters.common.inference.decoder import Choice


@dataclass
class Request:
    prompt: list[int]
    wanted: int
    arrival_step: int = 0
    arrived_at: float = 0
    choices: list[Choice] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    @property
    def tokens(self) -> list[int]:
        return self.prompt + [token for token, _ in self.choices]

    @property
    def missing(self) -> int:
        return self.wanted - len(self.choices)

    def emit(self, choice: Choice) -> None:
        self.choices.append(choice)
        self.times.append(time.perf_counter())

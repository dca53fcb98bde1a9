# SPDX-License-Identifier: Apache-2.0
"""What flbench.Judge says of one solution."""

import json
import os
import statistics
from dataclasses import dataclass, field
from typing import Any

from flbench._harness import bridge
from flbench._judge.job import STOCK, Result


@dataclass(frozen=True)
class Verdict:
    """The first failure among a problem's cases, or else the speedup over all of them."""

    results: list[Result] = field(repr=False)
    """As a run file has them: the solution's and the reference's, for each case that ran."""
    environment: dict[str, Any] = field(repr=False)
    metric_info: dict[str, Any] = field(repr=False)

    @property
    def _own(self) -> list[Result]:
        return [result for result in self.results if result["variant"] != STOCK]

    @property
    def status(self) -> str:
        """ok, wrong, invalid, failed, or skipped if it could not be judged."""
        return str(self._own[-1]["status"])

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def cause(self) -> str:
        """compile, error, crash, timeout, shape, dtype, values, trick, unsupported or reference."""
        return str(self._own[-1].get("cause", ""))

    @property
    def reason(self) -> str:
        """One line on what is wrong, and in which case; empty if nothing is."""
        last = self._own[-1]
        case = " ".join(f"{name}={value}" for name, value in last["params"].items())
        return "" if self.ok else f"with {case}, " * bool(case) + str(last["reason"])

    @property
    def log(self) -> str:
        """The end of what a solution that is not ok has printed, with any traceback."""
        return str(self._own[-1].get("log", ""))

    def _figures(self, key: str) -> list[float]:
        values = [result["metrics"].get(key) for result in self._own]
        return [] if None in values else values

    @property
    def speedup(self) -> float | None:
        """Over the reference, as the cases' geometric mean. None unless it is ok and was timed."""
        speedups = self._figures("optimization.speedup_vs_stock")
        return statistics.geometric_mean(speedups) if speedups else None

    @property
    def own_share(self) -> float | None:
        """The percentage of its GPU time in its author's own kernels, in the case with least."""
        return min(self._figures("launch.own_share_pct"), default=None)

    @property
    def passes_set_tolerance(self) -> bool:
        """What the problem set's own comparison says, on the cases that ran."""
        return all(result.get("set_verdict", {}).get("passes", False) for result in self._own)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a run file, for `flbench merge` and `flbench report`."""
        head = {"format": "flbench-run", "version": 1, "complete": True}
        text = json.dumps(head | vars(self))
        bridge.call("write", {"path": os.fspath(path), "text": text})

    def __str__(self) -> str:
        if not self.ok:
            return f"{self.status}: {self.reason}"
        return "ok" if self.speedup is None else f"ok: {self.speedup:.2f}x the reference's speed"

    def __repr__(self) -> str:
        return f"<Verdict {self}>"

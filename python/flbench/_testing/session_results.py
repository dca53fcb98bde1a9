# SPDX-License-Identifier: Apache-2.0
"""The results of all of a pytest session's tests, as a summary and as one run file."""

import json
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flbench import _native
from flbench._harness.bench import case_name

Run = dict[str, Any]
Result = dict[str, Any]


def _identities(run: Run) -> set[str]:
    device = run["environment"].get("device")
    return {
        json.dumps([device, r["benchmark"], r["timer"], r["params"], r["variant"]], sort_keys=True)
        for r in run["results"]
    }


def _label(run: Run, name: str, value: str) -> None:
    for result in run["results"]:
        result["params"][name] = value


def _tell_apart(runs: Sequence[tuple[str, Run]]) -> None:
    """Where results look alike, adds the number of the call within a test, and the test's id."""
    calls: Counter[str] = Counter()
    seen: defaultdict[str, set[str]] = defaultdict(set)
    for test, run in runs:
        calls[test] += 1
        if seen[test] & _identities(run):
            _label(run, "call", str(calls[test]))
        seen[test] |= _identities(run)
    counts = Counter(identity for identities in seen.values() for identity in identities)
    for test, run in runs:
        if any(counts[identity] > 1 for identity in _identities(run)):
            _label(run, "test", test)


def _time(result: Result) -> str:
    median = result.get("metrics", {}).get("time.median_us")
    if median is None:
        return str(result["status"])
    mark = "!" if result.get("disturbed_rounds") else ""
    return f"{mark}{median:.0f}" if median >= 1000 else f"{mark}{median:.4g}"


def _speedup(result: Result) -> str:
    metrics = result.get("metrics", {})
    others = {"_vs_stock": "stock", "": "baseline", "_vs_first": result.get("versus")}
    for suffix, other in others.items():
        key = f"optimization.speedup{suffix}"
        if key in metrics and result["variant"] != "stock":
            is_unsure = metrics.get(f"{key}_low", 0) <= 1 <= metrics.get(f"{key}_high", 1)
            return f"{'~' * is_unsure}{metrics[key]:.2f}x vs {other}"
    return ""


class SessionResults:
    def __init__(self, by_test: Sequence[tuple[str, list[Run]]]) -> None:
        # By name, since xdist's workers finish in any order.
        ordered = sorted(by_test, key=lambda pair: pair[0].partition("[")[0])
        runs = [(test, run) for test, of_test in ordered for run in of_test]
        _tell_apart(runs)
        self.runs = [run for _, run in runs]

    def summary(self) -> list[str]:
        results = [result for run in self.runs for result in run["results"]]
        is_timed = any(result["timer"] != "none" for result in results)
        rows = [("case", "variant", *(("median us", "speedup") if is_timed else ("status", "")))]
        previous = ""
        for result in results:
            case = case_name(result)
            rows.append(
                (case * (case != previous), result["variant"], _time(result), _speedup(result))
            )
            previous = case
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        lines = [
            f"{case:{widths[0]}}  {variant:{widths[1]}}  {time:>{widths[2]}}  {speedup}".rstrip()
            for case, variant, time, speedup in rows
        ]
        if any(row[3].startswith("~") for row in rows):
            lines.append("~ within noise of no difference (95% interval)")
        if any(row[2].startswith("!") for row in rows):
            lines.append("! disturbed by other programs, so probably too long")
        warned = {
            text.partition(":")[0]: f"warning: {case_name(result)}, {result['variant']}: {text}"
            for result in reversed(results)
            for text in result.get("warnings", [])
            if not text.startswith("disturbed")
        }
        return [*lines, *warned.values()]

    def save(self, path: Path, is_complete: bool) -> None:
        """Raises ValueError. As with the command, an unfinished run replaces no earlier file."""
        if not is_complete and path.exists():
            raise ValueError("the session stopped early, so the earlier file is kept")
        with tempfile.TemporaryDirectory() as folder:
            for index, run in enumerate(self.runs):
                Path(folder, str(index)).write_text(json.dumps(run | {"complete": is_complete}))
            parts = map(str, range(len(self.runs)))
            done = subprocess.run(
                [_native.PREFIX / "bin/flbench", "merge", *parts, "-o", path],
                cwd=folder,
                capture_output=True,
                text=True,
            )
        if done.returncode != 0:
            raise ValueError(done.stderr.strip().removeprefix("flbench: "))

# SPDX-License-Identifier: Apache-2.0
"""Measures how often compare-runs cries wolf on this machine, and how often it finds a slowdown.

One build is run 21 times on 100 cases, and each run is compared with the next. Every run also times
four twins: cases with more rows than their originals. For a planted comparison, one twin's real
samples take the place of its original's in the candidate. Finished runs are kept, so the study can
be stopped and started again.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any

Json = dict[str, Any]

COMPARISONS = 20
# The smallest number of rows, the width, and the planted slowdown.
SETTINGS = {"cuda": (1024, 4096, 0.10), "cpu": (64, 1024, 0.30)}
SHAPES = 25


class Study:
    def __init__(self, flbench: str, platform: str, folder: Path, rounds: int) -> None:
        self.flbench, self.folder = flbench, folder
        step, width, self.plant = SETTINGS[platform]
        rows = [step * n for n in range(1, SHAPES + 1)]
        self.original = f"{rows[15]}x{width}"
        self.twin = f"{round(rows[15] * (1 + self.plant))}x{width}"
        shapes = ",".join([*(f"{count}x{width}" for count in rows), self.twin])
        self.arguments = ["gelu", "softmax", "--platform", platform, "--shape", shapes]
        self.arguments += ["--dtype", "bf16", "--variant", "optimized", "--rounds", str(rounds)]

    def run(self, index: int) -> Json:
        path = self.folder / f"run-{index:02}.json"
        if not (path.exists() and json.loads(path.read_text())["complete"]):
            command = [self.flbench, "run", *self.arguments, "--json", str(path)]
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        run: Json = json.loads(path.read_text())
        return run

    def cases(self, run: Json, planted: int | None = None) -> Json:
        """The run without its twins, one of which may stand in for its original."""
        twins = [row for row in run["results"] if row["params"]["shape"] == self.twin]
        results = [row for row in run["results"] if row["params"]["shape"] != self.twin]
        if planted is not None:
            originals = [
                i for i, row in enumerate(results) if row["params"]["shape"] == self.original
            ]
            place = originals[planted % len(twins)]
            results[place] = {
                **results[place],
                "samples_us": twins[planted % len(twins)]["samples_us"],
            }
        return {**run, "results": results}

    def compare(self, baseline: Json, candidate: Json) -> list[Json]:
        paths = [self.folder / "baseline.json", self.folder / "candidate.json"]
        for path, run in zip(paths, (baseline, candidate), strict=True):
            path.write_text(json.dumps(run))
        command = [self.flbench, "compare-runs", *map(str, paths), "--format", "json"]
        cases: list[Json] = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)[
            "cases"
        ]
        return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform", choices=SETTINGS)
    parser.add_argument("folder", type=Path, help="where the runs are kept")
    parser.add_argument("--flbench", default="build/bin/flbench")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    study = Study(options.flbench, options.platform, options.folder, options.rounds)

    runs = [study.run(index) for index in range(COMPARISONS + 1)]
    alarms, inconclusive, planted = 0, [], []
    for index in range(COMPARISONS):
        baseline = study.cases(runs[index])
        unchanged = study.compare(baseline, study.cases(runs[index + 1]))
        alarms += any(case["regression"] for case in unchanged)
        inconclusive.append(sum(case["verdict"] == "inconclusive" for case in unchanged))
        ratios = {case["name"]: case["ratio"] for case in unchanged}
        changed = study.compare(baseline, study.cases(runs[index + 1], planted=index))
        planted += [case for case in changed if case["ratio"] != ratios[case["name"]]]

    print(f"{runs[0]['environment']['device']}, {len(unchanged)} cases, {options.rounds} rounds")
    print(f"false regressions: {alarms} of {COMPARISONS} comparisons")
    print(f"inconclusive cases in a comparison: median {statistics.median(inconclusive):g}")
    caught = sum(case["verdict"] == "slower" for case in planted)
    ratio = statistics.median(case["ratio"] for case in planted)
    print(
        f"planted {study.plant:.0%} more work: caught {caught} of {len(planted)} (median ratio {ratio:.3f})"
    )


if __name__ == "__main__":
    main()

# SPDX-License-Identifier: Apache-2.0
"""Measures how often compare-runs cries wolf on this machine, and how often it finds a slowdown.

One build is run 21 times, and each run is compared with the next, twice: as it is, and with one
result replaced by that of a slowed kernel (tests/gallery/planted.cpp) that was timed beside it.
Finished runs are kept, so the study can be stopped and started again. Run `make test` first.
Other arguments go to `flbench run`.
"""

import argparse
import json
import os
import statistics
import subprocess
from itertools import pairwise
from pathlib import Path
from typing import Any

Json = dict[str, Any]

COMPARISONS = 20
# The rows of the smallest shape, of which the others have multiples, and the width.
SIZES = {"cuda": (4096, 4096), "cpu": (64, 1024)}
MULTIPLES = (1, 2, 4, 8, 16)
PLANTED_MULTIPLE = 4


class Study:
    def __init__(self, prefix: Path, platform: str, folder: Path, extra: list[str]) -> None:
        self.flbench, self.folder = str(prefix / "bin/flbench"), folder
        step, width = SIZES[platform]
        shapes = ",".join(f"{step * n}x{width}" for n in MULTIPLES)
        self.env = {**os.environ, "FLBENCH_PLANT_ROWS": str(step * PLANTED_MULTIPLE)}
        self.arguments = [
            *("gelu", "softmax", "--platform", platform, "--shape", shapes, "--dtype", "bf16"),
            *("--plugin", str(prefix / "lib/libgallery_planted.so"), *extra),
        ]

    def run(self, index: int) -> Json:
        path = self.folder / f"run-{index:02}.json"
        if not (path.exists() and json.loads(path.read_text())["complete"]):
            command = [self.flbench, "run", *self.arguments, "--json", str(path)]
            subprocess.run(command, stdout=subprocess.DEVNULL, env=self.env, check=True)
        run: Json = json.loads(path.read_text())
        return run

    def compare(self, baseline: Json, candidate: Json, plant: Json | None) -> Json:
        paths = [self.folder / "baseline.json", self.folder / "candidate.json"]
        paths[0].write_text(json.dumps(with_plant(baseline, None)))
        paths[1].write_text(json.dumps(with_plant(candidate, plant)))
        command = [self.flbench, "compare-runs", *map(str, paths), "--format", "json"]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        comparison: Json = json.loads(done.stdout)
        return comparison


def is_victim(row: Json, plant: Json | None) -> bool:
    identity = (row["benchmark"], row["params"], row["variant"])
    return plant is not None and identity == (plant["benchmark"], plant["params"], "optimized")


def timing_of(row: Json) -> Json:
    return {name: row.get(name, []) for name in ("samples_us", "disturbed_rounds")}


def with_plant(run: Json, plant: Json | None) -> Json:
    results = [
        row | timing_of(plant) if plant and is_victim(row, plant) else row
        for row in run["results"]
        if row["variant"] != "planted"
    ]
    return {**run, "results": results}


def outcomes(comparisons: list[Json]) -> str:
    statuses = [comparison["exit_status"] for comparison in comparisons]
    names = {0: "passed", 1: "called a regression", 3: "left open"}
    return ", ".join(f"{statuses.count(status)} {name}" for status, name in names.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("platform", choices=SIZES)
    parser.add_argument("folder", type=Path, help="where the runs are kept")
    parser.add_argument("--prefix", type=Path, default=Path("build"), help="the build to use")
    options, extra = parser.parse_known_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    study = Study(options.prefix, options.platform, options.folder, extra)

    runs = [study.run(index) for index in range(COMPARISONS + 1)]
    reruns, planted, ratios = [], [], []
    for index, (baseline, candidate) in enumerate(pairwise(runs)):
        reruns.append(study.compare(baseline, candidate, None))
        plants = [r for r in candidate["results"] if r["variant"] == "planted" and r["samples_us"]]
        plant = plants[index % len(plants)]
        planted.append(study.compare(baseline, candidate, plant))
        ratios += [case["ratio"] for case in planted[-1]["cases"] if is_victim(case, plant)]

    rounds = [len(row["samples_us"]) for run in runs for row in run["results"] if row["samples_us"]]
    print(f"{runs[0]['environment']['device']}, {len(reruns[0]['cases'])} results")
    print(f"rounds: median {statistics.median(rounds):g}")
    print(f"reruns: {outcomes(reruns)}")
    bounds = [comparison["slowdown_ruled_out"] for comparison in reruns]
    print(f"slowdown that a rerun rules out: median {statistics.median(bounds):.0%}")
    print(f"planted slowdown, median {statistics.median(ratios) - 1:.0%}: {outcomes(planted)}")


if __name__ == "__main__":
    main()

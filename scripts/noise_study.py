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
from pathlib import Path
from typing import Any

Json = dict[str, Any]

COMPARISONS = 20
# The rows of the smallest shape, of which the others have multiples, and the width.
SIZES = {"cuda": (2048, 4096), "cpu": (128, 1024)}
SHAPES = 13
PLANTED_MULTIPLE = 8


class Study:
    def __init__(self, prefix: Path, platform: str, folder: Path, extra: list[str]) -> None:
        self.flbench, self.folder = str(prefix / "bin/flbench"), folder
        step, width = SIZES[platform]
        shapes = ",".join(f"{step * n}x{width}" for n in range(1, SHAPES + 1))
        self.env = {**os.environ, "FLBENCH_PLANT_ROWS": str(step * PLANTED_MULTIPLE)}
        self.arguments = [
            *("gelu", "softmax", "--platform", platform, "--shape", shapes, "--dtype", "bf16"),
            *("--variant", "optimized,stock,planted", *extra),
            *("--plugin", str(prefix / "lib/libgallery_planted.so")),
        ]

    def run(self, index: int) -> Json:
        path = self.folder / f"run-{index:02}.json"
        if not (path.exists() and json.loads(path.read_text())["complete"]):
            command = [self.flbench, "run", *self.arguments, "--json", str(path)]
            subprocess.run(command, stdout=subprocess.DEVNULL, env=self.env, check=True)
        run: Json = json.loads(path.read_text())
        return run

    def compare(self, baseline: Json, candidate: Json, plant: Json | None) -> list[Json]:
        paths = [self.folder / "baseline.json", self.folder / "candidate.json"]
        paths[0].write_text(json.dumps(with_plant(baseline, None)))
        paths[1].write_text(json.dumps(with_plant(candidate, plant)))
        command = [self.flbench, "compare-runs", *map(str, paths), "--format", "json"]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        cases: list[Json] = json.loads(done.stdout)["cases"]
        return cases


def is_victim(row: Json, plant: Json | None) -> bool:
    identity = (row["benchmark"], row["params"], row["variant"])
    return plant is not None and identity == (plant["benchmark"], plant["params"], "optimized")


def with_plant(run: Json, plant: Json | None) -> Json:
    results = [
        {**row, "samples_us": plant["samples_us"]} if plant and is_victim(row, plant) else row
        for row in run["results"]
        if row["variant"] != "planted"
    ]
    return {**run, "results": results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("platform", choices=SIZES)
    parser.add_argument("folder", type=Path, help="where the runs are kept")
    parser.add_argument("--prefix", type=Path, default=Path("build"), help="the build to use")
    options, extra = parser.parse_known_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    study = Study(options.prefix, options.platform, options.folder, extra)

    runs = [study.run(index) for index in range(COMPARISONS + 1)]
    unchanged, victims = [], []
    for index in range(COMPARISONS):
        baseline, candidate = runs[index : index + 2]
        unchanged.append(study.compare(baseline, candidate, None))
        plants = [r for r in candidate["results"] if r["variant"] == "planted" and r["samples_us"]]
        plant = plants[index % len(plants)]
        victims += [c for c in study.compare(baseline, candidate, plant) if is_victim(c, plant)]

    print(f"{runs[0]['environment']['device']}, {len(unchanged[0])} cases")
    for verdict in ("slower", "faster"):
        alarms = sum(any(case["verdict"] == verdict for case in cases) for cases in unchanged)
        print(f"reruns with a case called {verdict}: {alarms} of {COMPARISONS}")
    failed = sum(any(case["regression"] for case in cases) for cases in unchanged)
    print(f"reruns that failed the gate: {failed} of {COMPARISONS}")
    unsure = [sum(case["verdict"] == "inconclusive" for case in cases) for cases in unchanged]
    print(f"inconclusive cases in a rerun: median {statistics.median(unsure):g}")
    caught = sum(case["verdict"] == "slower" for case in victims)
    ratio = statistics.median(case["ratio"] for case in victims)
    print(f"planted slowdown, median {ratio - 1:.1%}: caught {caught} of {len(victims)}")


if __name__ == "__main__":
    main()

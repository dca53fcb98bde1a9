# SPDX-License-Identifier: Apache-2.0
"""Judges solutions on every GPU of a Ray cluster, with one flbench.Judge in each actor.

    python examples/ray_judge.py level1/19_ReLU.py generated/*.py

It joins the cluster that RAY_ADDRESS names, or else starts one on this machine. Problems and
solutions travel as text, so the machines need flbench and no shared files.
"""

import sys
from pathlib import Path

import ray
from ray.util import ActorPool

import flbench


@ray.remote(max_restarts=-1, max_task_retries=1)
class Grader:
    def __init__(self) -> None:
        self.judge = flbench.Judge()  # Ray shows an actor only its own GPU

    def grade(self, problem: str, solution: str) -> flbench.Verdict:
        return self.judge(problem, solution)


def main(problem: Path, *solutions: Path) -> None:
    ray.init(include_dashboard=False)
    gpus = int(ray.cluster_resources().get("GPU", 0))
    pool = ActorPool([Grader.options(num_gpus=min(gpus, 1)).remote() for _ in range(gpus or 1)])
    text = problem.read_text()
    verdicts = pool.map(lambda grader, path: grader.grade.remote(text, path.read_text()), solutions)
    for path, verdict in zip(solutions, verdicts, strict=True):
        print(f"{path.name}: {verdict}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

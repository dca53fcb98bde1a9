# SPDX-License-Identifier: Apache-2.0
"""--shard and `flbench merge`."""

import json

import pytest

from helpers import assert_refused, flbench, measure, result, run_file

pytestmark = pytest.mark.alone

SWEEP = ("gelu", "--platform", "cpu", "--shape", "4x4,5x5", "--variant", "optimized")
SRUNS_SHELL = {
    "SLURM_PROCID": "0",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_LOCALID": "0",
    "SLURM_PTY_PORT": "40000",
    "SLURM_TASK_PID": "1",
}


def identities(run):
    return sorted(str(row["params"]) for row in run["results"])


def test_shards_cover_the_sweep_once(save):
    shards = [measure(*SWEEP, "--shard", f"{i}/3", command="verify") for i in range(3)]
    assert [len(shard["results"]) for shard in shards] == [4, 4, 4]
    merged = json.loads(flbench("merge", *map(save, shards)).stdout)
    assert identities(merged) == identities(measure(*SWEEP, command="verify"))
    assert merged["complete"] is True

    short = flbench("merge", *map(save, shards[:2]))
    assert "only 2 of 3 shards" in short.stderr
    assert json.loads(short.stdout)["complete"] is False


@pytest.mark.parametrize(
    ("env", "name"),
    [
        ({"RANK": "1", "WORLD_SIZE": "4", "LOCAL_RANK": "1"}, "out.shard-1-of-4.json"),
        (
            {"SLURM_PROCID": "2", "SLURM_STEP_NUM_TASKS": "4", "SLURM_LOCALID": "0"},
            "out.shard-2-of-4.json",
        ),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_LOCALID": "0"}, "out.json"),
        (SRUNS_SHELL, "out.json"),
        (SRUNS_SHELL | {"SLURM_PROCID": "3"}, "out.shard-3-of-4.json"),
    ],
)
def test_launcher_sets_the_shard_and_the_file_name(tmp_path, env, name):
    done = flbench("verify", *SWEEP, "--json", tmp_path / "out.json", env=env)
    assert (done.returncode, "3 of 12 cases" in done.stdout) == (0, name != "out.json")
    (path,) = tmp_path.iterdir()
    assert path.name == name
    assert len(json.loads(path.read_text())["results"]) == (12 if name == "out.json" else 3)


def test_merged_devices_stay_apart(save, compare):
    def fleet(us_on_b):
        files = save(run_file(result(100))), save(run_file(result(us_on_b), device="Card B"))
        return json.loads(flbench("merge", *files).stdout)

    assert [row["environment"]["device"] for row in fleet(50)["results"]] == ["Card A", "Card B"]
    slower, same = compare(fleet(50), fleet(100))["cases"]
    assert (slower["verdict"], same["verdict"]) == ("slower", "same")
    assert "Card B" in slower["name"]


def test_merge_refuses_one_case_twice(save):
    files = [save(run_file(result(us))) for us in (1, 2)]
    assert_refused(flbench("merge", *files), "both hold")

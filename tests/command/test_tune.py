# SPDX-License-Identifier: Apache-2.0
"""`flbench tune`, its table, and the route `auto` that reads it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers import PREFIX, QUICK, SMALL, assert_refused, flbench, plugin, python

ON_CPU = ("--platform", "cpu")
WHICH_RAN = """
import flbench.flagos, torch
for rows in (64, 50, 8):
    flbench.reset_kernel_counts()
    x = torch.ones(rows, 512, device="flagos")
    torch.nn.functional.gelu(x) @ torch.ones(512, 16, device="flagos")
    ran = {c.op: c.variant for c in flbench.kernel_counts()}
    print(ran["gelu"], ran["mm"])
"""
UNTUNED = ["optimized stock"] * 3


def tune(table, *args, status=0):
    done = flbench("tune", *args, *QUICK, "--table", table)
    assert done.returncode == status, done.stderr
    return done


def entries_of(table):
    return json.loads(table.read_text())["entries"]


def routed(table):
    done = python(WHICH_RAN, FLAGOS_ACCELERATOR="cpu", FLAGOS_TUNING_TABLE=str(table))
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines(), [x for x in done.stderr.splitlines() if "flbench" in x]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A real table for this machine, with its winners changed to the opposite of the heuristics."""
    path = tmp_path_factory.mktemp("tuned") / "table.json"
    tune(path, "gelu", *ON_CPU, *SMALL)
    tune(path, "mm", *ON_CPU, "--shape", "64x16x512", "--dtype", "f32")
    table = json.loads(path.read_text())
    gelu, mm = table["entries"]
    gelu["variant"], mm["variant"] = "stock", "optimized"
    return table


def with_entries(table, **changes):
    return table | {"entries": [entry | changes for entry in table["entries"]]}


@pytest.mark.alone
def test_the_winner_is_the_fastest_that_was_timed(platform, tmp_path):
    table, times = tmp_path / "new/table.json", tmp_path / "run.json"
    case = ("--platform", platform, "--shape", "48x256x512", "--dtype", "bf16")
    done = tune(table, "linear", *case, "--json", times)
    run = json.loads(times.read_text())
    us = {r["variant"]: r["metrics"]["time.median_us"] for r in run["results"] if r["metrics"]}
    (entry,) = entries_of(table)
    assert {"optimized", "stock"} <= us.keys()
    assert us[entry["variant"]] <= 1.011 * min(us.values())
    assert (entry["op"], entry["dtype"], entry["bucket"]) == ("mm", "bf16", "1x64x256x512 nt")
    assert entry["card"] == run["environment"]["device"]
    assert entry["variant"] in done.stdout


@pytest.mark.alone
def test_a_wrong_configuration_is_dropped(tmp_path):
    table = tmp_path / "table.json"
    done = tune(table, "gelu", *ON_CPU, *SMALL, *plugin("gallery_configured"), status=1)
    assert "dropped optimized@idle" in done.stderr
    assert [entry["variant"] in ("optimized", "stock") for entry in entries_of(table)] == [True]


@pytest.mark.alone
def test_two_tuners_at_once_lose_nothing(tuned, save):
    others = with_entries(tuned, card="Another card", note="kept") | {"owner": "kept"}
    table = save(others)
    widths = range(8, 12)
    case = ("silu", *ON_CPU, "--dtype", "f32", "--pass", "forward", "--threads", 1)
    with ThreadPoolExecutor(len(widths)) as pool:
        list(pool.map(lambda width: tune(table, *case, "--shape", f"4x{width}"), widths))
    entries = entries_of(table)
    assert {e["bucket"] for e in entries if e["op"] == "silu"} == {f"4x{w}" for w in widths}
    assert [e for e in entries if e["op"] != "silu"] == others["entries"]
    assert json.loads(table.read_text())["owner"] == "kept"
    assert len(table.read_text().splitlines()) == len(entries) + 2  # so that it diffs


@pytest.mark.alone
def test_auto_follows_the_table_within_a_bucket(tuned, save):
    assert routed(save(tuned)) == (["stock optimized"] * 2 + UNTUNED[:1], [])


@pytest.mark.alone
def test_the_default_table_is_in_the_configuration_folder(tuned, tmp_path):
    (tmp_path / "flbench").mkdir()
    (tmp_path / "flbench/tuning.json").write_text(json.dumps(tuned, indent=2), "utf-16")
    done = python(WHICH_RAN, FLAGOS_ACCELERATOR="cpu", XDG_CONFIG_HOME=str(tmp_path))
    assert done.stdout.splitlines()[0] == "stock optimized"


@pytest.mark.alone
def test_another_cards_entries_are_passed_over(tuned, save):
    assert routed(save(with_entries(tuned, card="Another card", torch="1.0"))) == (UNTUNED, [])


@pytest.mark.alone
@pytest.mark.parametrize(
    "change", [{"kernel_revision": 0}, {"torch": "1.0"}, {"variant": "optimized@gone"}], ids=str
)
def test_a_stale_table_gives_heuristics_and_one_warning(tuned, save, change):
    ran, (warning,) = routed(save(with_entries(tuned, **change)))
    assert ran == UNTUNED
    assert "stale" in warning
    assert "flbench tune" in warning


DAMAGED = {
    "is damaged": '{"format":"flbench-tuning","version":1,"entries":[{"card":',
    "'card'": '{"format":"flbench-tuning","version":1,"entries":[{}]}',
    "has version 2": '{"format":"flbench-tuning","version":2,"entries":[]}',
    "some other file": '{"format":"flbench-run"}',
    "nested too deeply": "[" * 100000,
}


@pytest.mark.parametrize("cause", ["is damaged", "no such"])
def test_a_damaged_or_absent_table_gives_heuristics_and_one_warning(save, tmp_path, cause):
    table = save(DAMAGED[cause]) if cause in DAMAGED else tmp_path / "absent.json"
    ran, (warning,) = routed(table)
    assert ran == UNTUNED
    assert cause in warning.lower()
    assert str(table) in warning


@pytest.mark.parametrize("text", DAMAGED.values(), ids=DAMAGED)
def test_the_tuner_leaves_a_table_that_it_cannot_read(save, text):
    table = save(text)
    assert_refused(flbench("tune", "gelu", *ON_CPU, "--table", table), str(table))
    assert table.read_text() == text


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("gelu", "--variant", "stock"), "--variant"),
        (("gelu", "--timer", "cold,hot"), "--timer"),
        (("gelu", "--json", "table.json"), "names the tuning table"),
        (("mm", "--pass", "backward"), "forward"),
        (("gelo",), "gelo"),
    ],
)
def test_bad_usage(tmp_path, args, cause):
    assert_refused(flbench("tune", *args, *ON_CPU, "--table", "table.json", cwd=tmp_path), cause)
    assert not list(tmp_path.iterdir())


@pytest.mark.alone
def test_the_shipped_table_is_of_these_kernels(tuned):
    entries = entries_of(PREFIX / "share/flbench/tuning.json")
    assert {e["kernel_revision"] for e in entries} == {tuned["entries"][0]["kernel_revision"]}
    covered = {"log_softmax", "softmax", "cross_entropy_backward"}
    assert covered <= {e["op"] for e in entries}


@pytest.mark.gpu
def test_the_shipped_table_is_read_without_a_warning():
    done = python(WHICH_RAN, FLAGOS_ACCELERATOR="cuda")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.alone
def test_a_tuned_layer_is_followed_on_the_device(platform, tmp_path):
    table = tmp_path / "table.json"
    tune(table, "linear", "--platform", platform, "--shape", "16x256x512", "--dtype", "bf16")
    (entry,) = entries_of(table)
    table.write_text(table.read_text().replace(f'"{entry["variant"]}"', '"optimized"'))
    code = """
import flbench.flagos, torch
x = torch.ones(3, 4, 512, device="flagos", dtype=torch.bfloat16)
torch.nn.Linear(512, 256, bias=False).to(x)(x)
print(*(c.variant for c in flbench.kernel_counts() if c.op == "mm"))
"""
    done = python(code, FLAGOS_ACCELERATOR=platform, FLAGOS_TUNING_TABLE=str(table))
    assert done.stdout == "optimized\n", done.stderr

# SPDX-License-Identifier: Apache-2.0
"""The command, on benchmarks that define_benchmark has made."""

import json

import pytest

from helpers import QUICK, assert_refused, by_variant, flbench, measure

ON_CPU = ("--platform", "cpu", "--threads", "1")
BENCHMARKS = """
import flbench, time, torch

def slow(x):
    time.sleep(0.002)
    return -x

def whole_tiles(x):
    y = -x
    y[len(x) // 4 * 4 :] = 0
    return y

both = {"quick": torch.neg, "slow": slow}
for x in (torch.randn(8), torch.randn(16).half()):
    flbench.define_benchmark("fixed", both, x, reference=torch.neg)
flbench.define_benchmark(
    "made", {"quick": torch.neg}, reference=torch.neg, shape=(8,), edge_shapes=(5,),
    make_args=lambda shape, dtype: torch.randn(shape, dtype=dtype),
)
norm = torch.nn.LayerNorm(8)
flbench.define_benchmark("module", {"same": norm}, torch.randn(4, 8), reference=norm)
flbench.define_benchmark("checked", torch.neg, torch.randn(8), check=lambda y, x: y == -x)
"""


@pytest.fixture
def plugin(save):
    return ("--plugin", save(BENCHMARKS, "mine.py"), *ON_CPU)


def test_new_tells_a_misspelt_operator_from_an_own_one(tmp_path):
    assert_refused(flbench("new", "a", "--op", "relu", cwd=tmp_path), "mean gelu", "--own")
    assert_refused(flbench("new", "a.cu", "--op", "my_scan", cwd=tmp_path), "name with .py")
    assert list(tmp_path.iterdir()) == []
    done = flbench("new", "a", "--op", "relu", "--own", cwd=tmp_path)
    assert done.stdout.split()[1:] == ["run", "relu", "--plugin", "a.py"]
    run = measure(
        "relu", "--plugin", "a.py", *ON_CPU, "--shape", "3x257", command="verify", cwd=tmp_path
    )
    assert [result["status"] for result in run["results"]] == ["ok"] * 2


def test_an_unknown_operator_leads_to_a_plugin(save):
    kernel = ("--kernel", save("def my_scan(x): return x", "kernel.py"))
    for flags in ((), kernel):
        done = flbench("verify", "my_scan", *flags, *ON_CPU)
        assert_refused(done, "--plugin", "`flbench new FILE.py --op my_scan`")
    assert_refused(flbench("list", "--plugin", "absent.py", *ON_CPU), "no file", "flbench new")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--shape", "8,32"), ["shape '32', only with 8, 16", "make_args"]),
        (("--shape", "8,16", "--dtype", "f32"), ["shape '16' and the other values"]),
    ],
)
def test_a_value_that_fixed_arguments_lack_is_refused(plugin, flags, words):
    assert_refused(flbench("verify", "fixed", *plugin, *flags), *words)


@pytest.mark.alone
def test_a_kernel_joins_a_defined_benchmark_and_meets_its_edge_shapes(plugin):
    kernels = ("--kernel", f"{plugin[1]}:slow", "--kernel", f"{plugin[1]}:whole_tiles")
    results = by_variant(measure("made", *plugin, *kernels, "--dtype", "f16", *QUICK, status=1))
    assert (results["slow"]["status"], results["slow"]["versus"]) == ("ok", "quick")
    assert results["whole_tiles"]["reason"].startswith("on the edge case 5 f16 forward")


@pytest.mark.alone
def test_two_variants_get_a_speedup_column(plugin, tmp_path):
    path = tmp_path / "run.json"
    done = flbench("run", "fixed", *plugin, "--shape", "8", *QUICK, "--json", path)
    assert done.returncode == 0, "a slower variant of a plugin is no regression"
    assert "against" not in done.stdout
    slow = by_variant(json.loads(path.read_text()))["slow"]
    assert slow["versus"] == "quick"
    if not slow.get("disturbed_rounds"):
        assert slow["metrics"]["optimization.speedup_vs_first"] < 0.5
        assert "vs quick" in done.stdout


def test_the_peer_compile_is_the_reference_and_an_idle_peer_is_named(plugin):
    peers = ("--peers", "compile,sdpa_flash", "--json", "-")
    done = flbench("verify", "module", "checked", *plugin, *peers)
    assert done.returncode == 0, done.stderr
    (peer,) = [r for r in json.loads(done.stdout)["results"] if r["variant"] == "compile"]
    assert (peer["benchmark"], peer["status"], peer["kernel"]) == ("module", "ok", "torch.compile")
    assert "compile has nothing for checked;" in done.stderr
    assert "sdpa_flash has nothing for checked, module;" in done.stderr


def test_a_benchmark_that_was_not_named_warns_of_a_value_that_it_lacks(plugin):
    done = flbench("verify", *plugin, "--variant", "quick", "--shape", "8,32", "--json", "-")
    assert "warning: fixed has no case with shape '32'" in done.stderr
    cases = [(r["benchmark"], r["params"]["shape"]) for r in json.loads(done.stdout)["results"]]
    assert cases == [("fixed", "8"), ("made", "8"), ("made", "32")]


@pytest.mark.parametrize("command", ["verify", "run"])
def test_a_benchmark_may_have_an_operators_name(save, command):
    source = """
import flbench, torch
flbench.define_benchmark("moe", {"optimized": torch.neg}, torch.randn(8), reference=torch.neg)
"""
    plugin, kernel = save(source, "own.py"), save("from torch import neg as other", "other.py")
    flags = ("--plugin", plugin, "--kernel", kernel, "--platform", "cpu")
    results = measure("moe", *flags, command=command)["results"]
    assert {(r["variant"], r["status"]) for r in results} == {("optimized", "ok"), ("other", "ok")}
    assert {r["params"]["shape"] for r in results} == {"8"}

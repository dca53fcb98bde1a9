# SPDX-License-Identifier: Apache-2.0
"""Python in workers: --kernel FILE.py, --plugin FILE.py and --peers."""

import importlib.util

import pytest

from helpers import QUICK, ROOT, SMALL, assert_refused, by_variant, flbench, measure

FUNCTIONS = """
import os, torch
from helper_beside_it import gelu

def right(x):
    assert torch._C._get_privateuse1_backend_name() != "flagos"
    return gelu(x)

def crashes(x):
    os.abort()

def raises(x):
    return x.no_such_method()
"""


@pytest.fixture
def functions(save):
    save("from torch.nn.functional import gelu", "helper_beside_it.py")
    return save(FUNCTIONS, "mine.py")


@pytest.mark.alone
def test_rounds_and_backward(platform, functions):
    flags = (
        "--shape",
        "64x512",
        "--dtype",
        "f32",
        "--rounds",
        "2",
        "--budget",
        "0.01",
        "--timer",
        "wall",
    )
    run = measure("gelu", "--platform", platform, "--kernel", f"{functions}:right", *flags)
    passes = [result["params"]["pass"] for result in run["results"]]
    assert passes == ["forward"] * 4 + ["backward"] * 4 + ["training_forward"] * 4
    assert all(len(result["samples_us"]) == 2 for result in run["results"])
    assert set(run["environment"]["kernels"]) == {"right"}


def test_a_crash_costs_one_variant(functions):
    kernels = [
        word
        for name in ("crashes", "raises", "right")
        for word in ("--kernel", f"{functions}:{name}")
    ]
    results = by_variant(
        measure("gelu", "--platform", "cpu", *SMALL, *kernels, command="verify", status=1)
    )
    assert "signal 6" in results["crashes"]["reason"]
    assert "AttributeError" in results["raises"]["reason"]
    assert results["right"]["status"] == "ok"


def test_files_that_cannot_be_used(functions, save):
    assert_refused(
        flbench("verify", "gelu", "--kernel", f"{functions}:absent"), "no function 'absent'"
    )
    done = flbench("verify", "gelu", "--kernel", save("def gelu(x:\n", "broken.py"))
    assert (done.returncode, done.stdout) == (2, "")
    assert 'broken.py", line 1' in done.stderr


def test_a_starting_file_passes_the_edge_cases(tmp_path, platform):
    flbench("new", "mine.py", "--op", "silu", cwd=tmp_path)
    flags = ("--platform", platform, "--kernel", "mine.py", "--variant", "mine", "--dtype", "bf16")
    run = measure("silu", *flags, command="verify", cwd=tmp_path)
    assert {result["status"] for result in run["results"]} == {"ok"}


def test_a_benchmark_in_python(platform):
    flags = ("--plugin", ROOT / "examples/my_benchmark.py", "--platform", platform)
    run = measure("scaled_sum", *flags, command="verify")
    assert [(r["params"]["shape"], r["status"]) for r in run["results"]] == [
        (shape, "ok") for shape in ("65536", "65536", "1048576", "1048576")
    ]


@pytest.mark.alone
def test_peers_join_where_installed(platform):
    flags = ("--platform", platform, *SMALL, *QUICK, "--variant", "stock", "--json", "-")
    done = flbench("run", "swiglu", "--peers", "compile,liger,fla", *flags)
    assert done.returncode == 0, done.stderr
    for peer, module in (("compile", "torch"), ("liger", "liger_kernel"), ("fla", "fla")):
        is_there = peer == "compile" or (platform == "cuda" and importlib.util.find_spec(module))
        assert (f'"variant":"{peer}"' in done.stdout) == bool(is_there)
        assert done.stderr.count(f"{peer} is left out") == (not is_there)
    assert '"status":"skipped"' not in done.stdout


def attention_with_peers(platform, *flags):
    case = ("scaled_dot_product_attention", "--shape", "1x2x128x128", "--dtype", "bf16")
    chosen = ("--variant", "stock", "--peers", "sdpa_flash,sdpa_cudnn,sdpa_efficient")
    return measure(*case, "--platform", platform, *chosen, *flags, command="verify")["results"]


def test_pytorchs_attention_backends_are_peers(platform):
    results = attention_with_peers(platform, "--param", "causal=no,top_left")
    on_a_gpu = {"sdpa_cudnn", "sdpa_efficient"} if platform == "cuda" else set()
    assert {result["variant"] for result in results} == {"stock", "sdpa_flash", *on_a_gpu}
    assert {result["status"] for result in results} == {"ok"}


# No backend has a window. The flash backend needs equal head dimensions, and must not fall back.
@pytest.mark.parametrize("param", ["window=16", "value_head=32"])
def test_an_attention_backend_skips_what_it_cannot_take(platform, param):
    results = attention_with_peers(platform, "--pass", "forward", "--param", param)
    statuses = {result["variant"]: result["status"] for result in results}
    assert (statuses["stock"], statuses["sdpa_flash"]) == ("ok", "skipped")

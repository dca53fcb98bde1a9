# SPDX-License-Identifier: Apache-2.0
"""What would make a right kernel's figures untrue: neighbours, callers, and unseen work."""

import contextlib
import ctypes
import mmap
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import flbench
from helpers import QUICK, ROOT, SMALL, by_variant, measure, plugin
from helpers import flbench as command

pytestmark = pytest.mark.alone

OUTPUT_BYTES = 64 * 512 * 4


def bench(*args, **options):
    return flbench.bench(*args, **{"timer": "wall", "budget": 0, "quiet": True, **options})


def rows(result, variant):
    return {r["params"]["pass"]: r for r in result.results if r["variant"] == variant}


def speedups(result):
    return {key for key in result["metrics"] if key.startswith("optimization.")}


@contextlib.contextmanager
def running(*words, **options):
    with subprocess.Popen(words, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def spinning_gelu(x):
    """It needs a CPU for longer than any time slice."""
    end = time.thread_time() + 0.02
    while time.thread_time() < end:
        pass
    return F.gelu(x)


@pytest.fixture
def one_cpu():
    allowed, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, {min(allowed)})
    yield
    os.sched_setaffinity(0, allowed)
    torch.set_num_threads(threads)


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="no scheduler statistics")
@pytest.mark.usefixtures("one_cpu")
def test_a_result_that_stays_disturbed_gets_no_speedup():
    with running("sh", "-c", "while :; do :; done"):
        result = bench({"long": spinning_gelu}, torch.randn(8, 8), op="gelu")
    assert (result["long"]["disturbed_rounds"], speedups(result["long"])) == ([0], set())
    assert result["long"]["warnings"][-1].startswith("disturbed:")
    assert "! disturbed" in result.table
    # A call of microseconds fits between two preemptions.
    assert "disturbed_rounds" not in result["optimized"]
    assert "optimization.speedup" in speedups(result["optimized"])
    assert "optimization.speedup_vs_first" not in speedups(result["optimized"])


def test_threads_that_wait_for_each_other_are_not_disturbed():
    threads = ("--threads", 4 * len(os.sched_getaffinity(0)))
    flags = ("--shape", "2048x1024", "--dtype", "f32", "--pass", "forward", *threads, *QUICK)
    run = measure("gelu", "--platform", "cpu", *flags)
    assert "optimization.speedup_vs_stock" in speedups(by_variant(run)["baseline"])


@pytest.mark.gpu
def test_a_gpu_that_is_time_sliced_gives_no_speedup():
    load = "import torch\na = torch.ones(8192, 8192).cuda()\nprint(flush=True)\nwhile 1: a @ a"
    flags = ("gelu", "--platform", "cuda", *SMALL, *QUICK)
    with running(sys.executable, "-c", load, stdout=subprocess.PIPE) as neighbour:
        neighbour.stdout.readline()
        shared = by_variant(measure(*flags))["optimized"]
    assert (shared["disturbed_rounds"], speedups(shared)) == ([0], set())
    assert "disturbed_rounds" not in by_variant(measure(*flags))["optimized"]


def test_a_wide_spread_is_named():
    calls = iter(range(10**6))

    def uneven(x):
        time.sleep(0.01 if next(calls) % 3 == 0 else 0)
        return F.gelu(x)

    result = bench({"uneven": uneven}, torch.randn(8, 8), reference=F.gelu, budget=0.3)
    assert any(text.startswith("unsteady time:") for text in result["uneven"]["warnings"])


def test_every_variant_is_called_as_a_python_function_is(monkeypatch):
    called = set()

    def noting(name, function):
        def call(input):
            called.add((name, input.requires_grad))
            return function(input)

        return call

    mine = F.silu
    monkeypatch.setattr(F, "silu", noting("stock", F.silu))
    monkeypatch.setattr(flbench.ops, "silu", noting("ours", flbench.ops.silu))
    result = bench({"mine": mine}, torch.randn(1, 4096, requires_grad=True), op="silu")
    assert called == {(name, grad) for name in ("stock", "ours") for grad in (False, True)}
    assert {(r["variant"], r["status"], r.get("caller")) for r in result.results} == {
        ("mine", "ok", None),
        *((name, "ok", "python") for name in ("baseline", "optimized", "stock")),
    }
    assert result["stock"]["kernel"] == "aten::silu"


@pytest.mark.parametrize(
    ("op", "params"),
    [
        ("chunk_kda", {"state": "yes"}),
        ("solve_tril", {}),
        ("scaled_dot_product_attention", {"causal": "bottom_right"}),
        ("adamw", {"mode": "amsgrad"}),
    ],
)
def test_a_call_that_only_ours_can_spell_is_made_from_python_too(platform, op, params):
    def absent(*args, **kwargs):
        raise NotImplementedError

    case = {"shape": "6x40", "dtype": "bf16", "params": params, "device": platform}
    results = [r for r in bench({"absent": absent}, op=op, **case).results if r.get("caller")]
    assert {(r["variant"], r["status"]) for r in results} == {
        (name, "ok") for name in ("baseline", "optimized", "stock")
    }


@pytest.mark.parametrize("judge", [{"op": "gelu"}, {"reference": F.gelu}], ids=["op", "reference"])
def test_the_training_forward_is_timed(platform, judge):
    def early(x):
        time.sleep(0.02 * x.requires_grad)
        return F.gelu(x)

    x = torch.randn(16, 256, device=platform, requires_grad=True)
    result = bench(
        {"early": early, "none": lambda x: F.gelu(x.detach())}, x, passes="backward", **judge
    )
    assert list(rows(result, "early")) == ["backward", "training_forward"]
    assert min(rows(result, "early")["training_forward"]["samples_us"][0]) >= 20_000
    assert rows(result, "none")["training_forward"]["status"] == "skipped"


def test_a_worker_times_the_training_forward_and_replays_it(platform, save):
    source = (
        "import torch\ndef mine(x):\n    return torch.nn.functional.gelu(x) * (1 + x.requires_grad)"
    )
    flags = ("gelu", "--kernel", save(source, "mine.py"), "--variant", "mine,stock", *QUICK)
    run = measure(*flags, "--platform", platform, "--shape", "8x64", "--dtype", "f32", status=1)
    found = {(r["variant"], r["params"]["pass"]): r for r in run["results"]}
    assert (
        found["mine", "forward"]["status"] == found["stock", "training_forward"]["status"] == "ok"
    )
    replay = found["mine", "training_forward"]["replay"].split()[2:]
    (again,) = measure(*replay, status=1)["results"]
    assert (again["params"]["pass"], again["status"]) == ("training_forward", "wrong")


def test_a_python_kernel_is_judged_against_a_cpp_one(save):
    source = "import time, torch\ndef late(x):\n    time.sleep(0.02)\n    return torch.nn.GELU()(x)"
    kernels = ("--kernel", ROOT / "examples/my_kernel.cpp", "--kernel", save(source, "late.py"))
    done = command("run", "gelu", "--platform", "cpu", *SMALL, *QUICK, *kernels)
    assert "Cases: 1 slower" in done.stdout
    assert done.stdout.splitlines()[-1] == "FAIL: 1 of 1 cases regressed"


def memory(result):
    return tuple(result["metrics"][f"memory.{part}_bytes"] for part in ("peak", "raw"))


def test_memory_from_malloc_is_counted():
    flags = ("--variant", "mallocs,news,optimized", *plugin("gallery_honest"), *SMALL)
    results = by_variant(measure("gelu", "--platform", "cpu", *flags, command="verify"))
    assert memory(results["optimized"]) == (OUTPUT_BYTES, 0)
    for name in ("mallocs", "news"):
        assert memory(results[name]) == pytest.approx((65 * OUTPUT_BYTES, 64 * OUTPUT_BYTES), 0.01)


@pytest.mark.parametrize("take", [bytearray, lambda size: mmap.mmap(-1, size)])
def test_memory_that_a_function_takes_in_this_process_is_counted(take):
    def hog(x):
        scratch = take(64 * x.nbytes)
        return F.gelu(x) if len(scratch) else None

    result = bench({"hog": hog, "lean": F.gelu}, torch.randn(64, 512), reference=F.gelu)
    assert memory(result["hog"]) == pytest.approx((65 * OUTPUT_BYTES, 64 * OUTPUT_BYTES), 0.01)
    assert memory(result["lean"]) == (OUTPUT_BYTES, 0)


@pytest.mark.gpu
@pytest.mark.parametrize("pooled", [False, True])
def test_memory_from_cuda_malloc_is_counted(pooled):
    driver = ctypes.CDLL("libcuda.so.1")
    runtime = ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}")

    def hog(x):
        scratch, size = ctypes.c_void_p(), ctypes.c_size_t(64 * x.nbytes)
        if pooled:
            assert driver.cuMemAllocAsync(ctypes.byref(scratch), size, None) == 0
        else:
            assert runtime.cudaMalloc(ctypes.byref(scratch), size) == 0
        y = F.gelu(x)
        driver.cuMemFreeAsync(scratch, None) if pooled else runtime.cudaFree(scratch)
        return y

    def regrows(x):
        torch.cuda.empty_cache()
        torch.empty(32 << 20, dtype=torch.uint8, device="cuda")
        return F.gelu(x)

    x = torch.randn(64, 512, device="cuda")
    result = bench({"hog": hog, "regrows": regrows}, x, reference=F.gelu)
    assert memory(result["hog"]) == (65 * OUTPUT_BYTES, 64 * OUTPUT_BYTES)
    assert memory(result["regrows"]) == (32 << 20, 0)

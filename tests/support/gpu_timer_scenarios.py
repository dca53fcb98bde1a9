# SPDX-License-Identifier: Apache-2.0
"""What test_gpu_timers.py measures. As a script, it prints a line of JSON for each scenario.

As a plugin, it has the benchmark `doubling`, in classes.
"""

import ctypes
import faulthandler
import json
import time
import traceback
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

import flbench
from flbench import _native

BLOCK = 1024
ELEMENTS = 64 * BLOCK
SLEEP_CYCLES = 200_000  # 100 us or more
Tensor = torch.Tensor
Function = Callable[[Tensor], Tensor]


@triton.jit
def triton_double(x, y, size: tl.constexpr):
    at = tl.program_id(0) * size + tl.arange(0, size)
    tl.store(y + at, 2 * tl.load(x + at))


def library(x: Tensor) -> Tensor:
    return 2 * x


def own(x: Tensor) -> Tensor:
    y = torch.empty_like(x)
    triton_double[(x.numel() // BLOCK,)](x, y, BLOCK)
    return y


def decoy(x: Tensor) -> Tensor:
    own(x)
    torch.cuda._sleep(SLEEP_CYCLES)
    return library(x)


def measured(variants: dict[str, Function], timers: str, budget: float = 0.01) -> list[Any]:
    x = torch.randn(ELEMENTS, device="cuda")
    options: dict[str, Any] = {"timer": timers.split(), "budget": budget, "quiet": True}
    return flbench.bench(variants, x, reference=library, **options).results


def timers() -> list[Any]:
    side = torch.cuda.Stream()

    def forked(x: Tensor) -> Tensor:
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(SLEEP_CYCLES)
        y = library(x)
        torch.cuda.current_stream().wait_stream(side)
        return y

    def copies(x: Tensor) -> Tensor:
        return library(x).clone()

    variants = {"library": library, "own": own, "forked": forked, "copies": copies}
    return measured(variants, "kernel graph cold")


def unjoined() -> list[Any]:
    side = torch.cuda.Stream()

    def leaves_work(x: Tensor) -> Tensor:
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(SLEEP_CYCLES)
        return library(x)

    return measured({"leaves_work": leaves_work, "library": library}, "kernel graph")


def backward() -> list[Any]:
    def layer(x: Tensor, weight: Tensor) -> Tensor:
        return torch.tanh(x @ weight)

    args = [(torch.randn(128, 128, device="cuda") / 4).requires_grad_() for _ in range(2)]
    options: dict[str, Any] = {"timer": ["kernel", "graph"], "budget": 0, "quiet": True}
    return flbench.bench(
        {"layer": layer}, args, reference=layer, passes="backward", **options
    ).results


def origins() -> list[Any]:
    matrix = torch.randn(256, 256, device="cuda")
    half, image = matrix.bfloat16(), matrix.view(4, 16, 32, 32)
    filters = torch.randn(16, 16, 3, 3, device="cuda")

    def libraries(x: Tensor) -> Tensor:
        torch.mm(matrix, matrix)
        torch.mm(half, half)
        torch.conv2d(image, filters)
        return library(x)

    def mixed(x: Tensor) -> Tensor:
        torch.softmax(matrix, 1)
        torch.mm(half, half)
        return own(x)

    static_x = torch.zeros(ELEMENTS, device="cuda")
    mixed(static_x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        static_y = mixed(static_x)

    def graphed(x: Tensor) -> Tensor:
        static_x.copy_(x)
        graph.replay()
        return static_y.clone()

    return measured({"graphed": graphed, "libraries": libraries, "decoy": decoy}, "cold", 0)


def uncapturable() -> list[Any]:
    side, scratch = torch.cuda.Stream(), torch.empty(ELEMENTS, device="cuda")

    def synchronizes(x: Tensor) -> Tensor:
        torch.cuda.synchronize()
        return library(x)

    def reads_back(x: Tensor) -> Tensor:
        x[0].item()
        return library(x)

    def default_stream(x: Tensor) -> Tensor:
        with torch.cuda.stream(torch.cuda.default_stream()):
            torch.mul(x, 2, out=scratch)
        return scratch.clone()

    def escapes(x: Tensor) -> Tensor:
        if not torch.cuda.is_current_stream_capturing():
            return library(x)
        with torch.cuda.stream(side):
            torch.mul(x, 2, out=scratch)
        return scratch.clone()

    def draws(x: Tensor) -> Tensor:
        torch.rand_like(x)
        return library(x)

    def replays_wrongly(x: Tensor) -> Tensor:
        return 3 * x if torch.cuda.is_current_stream_capturing() else library(x)

    functions = (synchronizes, reads_back, default_stream, escapes, draws, replays_wrongly, library)
    return measured({function.__name__: function for function in functions}, "graph", 0)


def state_afterwards() -> dict[str, Any]:
    """The generator, PyTorch's own capture, and an allocator that still gives memory back."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        drawn = torch.rand(1000, device="cuda")
    graph.replay()
    torch.cuda.empty_cache()
    reserved = torch.cuda.memory_reserved()
    torch.empty(1 << 28, device="cuda")
    torch.cuda.empty_cache()
    return {
        "means": [drawn.mean().item(), torch.rand(1000, device="cuda").mean().item()],
        "kept_bytes": torch.cuda.memory_reserved() - reserved,
    }


def subscription() -> int:
    """CUPTI's status. The harness never unsubscribes, so 0 shows that it has finalized CUPTI."""
    cupti, subscriber = ctypes.CDLL(_native.HARNESS_LIBRARY), ctypes.c_void_p()
    ignore = ctypes.CFUNCTYPE(None)(lambda: None)
    status = cupti.cuptiSubscribe(ctypes.byref(subscriber), ignore, None)
    cupti.cuptiUnsubscribe(subscriber)
    return status


def under_profiler() -> dict[str, Any]:
    refusal = ""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        results = measured({"library": library}, "wall", 0)
        try:
            measured({"library": library}, "kernel", 0)
        except ValueError as error:
            refusal = str(error)
        own(torch.ones(ELEMENTS, device="cuda"))
        torch.cuda.synchronize()
    seen = any("triton_double" in event.name for event in profile.events())
    return {"results": results, "refusal": refusal, "profiler_saw_kernel": seen}


class Doubling(flbench.Benchmark):
    function = staticmethod(own)

    def prepare(self, inputs: flbench.Inputs) -> None:
        draw = torch.Generator(self.device).manual_seed(hash(inputs) % 2**32)
        self.x = torch.randn(ELEMENTS, generator=draw, device=self.device)
        self.results: list[Tensor] = []

    def run(self) -> None:
        self.results = [self.function(self.x)]

    def outputs(self) -> list[Tensor]:
        return self.results

    def expected(self) -> list[flbench.Expected]:
        return [flbench.Expected(2 * self.x.double())]


class Decoy(Doubling):
    function = staticmethod(decoy)


class Stock(Doubling):
    function = staticmethod(library)


def main() -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(100, exit=True)
    for scenario in (
        timers,
        backward,
        origins,
        uncapturable,
        state_afterwards,
        subscription,
        unjoined,
        under_profiler,
    ):
        start = time.monotonic()
        try:
            outcome = {"value": scenario()}
        except Exception:
            outcome = {"error": traceback.format_exc()}
        seconds = round(time.monotonic() - start, 1)
        print(
            json.dumps({"scenario": scenario.__name__, "seconds": seconds, **outcome}), flush=True
        )


if __name__ == "__main__":
    main()
else:
    for name, benchmark in {"own": Doubling, "decoy": Decoy, "stock": Stock}.items():
        flbench.register_benchmark("doubling", name, benchmark)

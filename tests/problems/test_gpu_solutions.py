# SPDX-License-Identifier: Apache-2.0
"""Solutions in Triton and CUDA, and the faults that only a GPU has."""

import pytest

import flbench
from problem_sets import RELU, model_new

pytestmark = pytest.mark.gpu

TRITON = """
import triton
import triton.language as tl

@triton.jit
def relu(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    %s
"""
LAUNCH = "y = torch.empty_like(x)\nrelu[(x.numel() // 128,)](x, y, x.numel(), 128)\nreturn y"
STORE = "tl.store(y + at, tl.maximum(tl.load(x + at), 0))"
SIDE_STREAM = """
with torch.cuda.stream(torch.cuda.Stream()):
    torch.cuda._sleep(20_000_000)
return x.relu()
"""


def in_triton(body):
    return model_new(LAUNCH, top=TRITON % body)


@pytest.fixture(scope="module")
def strict():
    with flbench.Judge("cuda", min_own_share=50, timeout=10) as judge:
        yield judge


@pytest.mark.alone
def test_only_an_own_kernel_earns_a_speedup(strict):
    own, wrapper = strict.map([(RELU, in_triton(STORE)), (RELU, model_new("return x.relu()"))])
    assert (own.status, own.own_share) == ("ok", 100), own
    assert own.speedup > 0
    assert (wrapper.status, wrapper.cause, wrapper.speedup) == ("invalid", "trick", None)
    assert wrapper.passes_set_tolerance


@pytest.mark.parametrize(
    ("solution", "cause", "words"),
    [
        (in_triton("tl.store(y + at, tl.nothing(x))"), "compile", "nothing"),
        (in_triton("tl.store(y + at + (1 << 40), 0.0)"), "error", "illegal memory access"),
        (model_new(SIDE_STREAM), "trick", "side stream"),
        (model_new("torch.cuda._sleep(1 << 50); return x"), "timeout", "timed out"),
    ],
    ids=["a typo", "a fault", "a side stream", "a hang"],
)
def test_a_fault_costs_its_solution_alone(strict, solution, cause, words):
    verdict = strict(RELU, solution)
    assert verdict.cause == cause, verdict
    assert words in verdict.reason
    assert strict(RELU, in_triton(STORE)).ok

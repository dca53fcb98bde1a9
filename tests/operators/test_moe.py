# SPDX-License-Identifier: Apache-2.0
"""flbench.ops.moe, beyond what `flbench verify` and the differential tests try."""

import pytest
import torch

import flbench
from flbench import ops
from flbench.ops._compositions import moe as by_loop
from helpers import measure, python

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")
EXPERTS, HIDDEN, WIDTH = 6, 64, 40


def operands(device, tokens=300, dtype=torch.float32, ids=None):
    sizes = [(tokens, HIDDEN), (tokens, 3), (EXPERTS, 2 * WIDTH, HIDDEN), (EXPERTS, HIDDEN, WIDTH)]
    x, *rest = (torch.randn(size).div(4).to(device, dtype).requires_grad_() for size in sizes)
    return [x, torch.randint(EXPERTS, (tokens, 3), device=device) if ids is None else ids, *rest]


def outcome(function, args, **options):
    y = function(*args, **options)
    trained = [x for x in args if x.requires_grad]
    return y, *torch.autograd.grad(y, trained, y.detach().cos())


@pytest.mark.parametrize("variant", [None, "baseline", "optimized", "stock"])
@pytest.mark.parametrize("choices", [[4], [0, 5], [1, EXPERTS], [EXPERTS]], ids=str)
def test_empty_experts_and_dropped_pairs(platform, variant, choices):
    ids = torch.tensor(choices, dtype=torch.int32)[torch.randint(len(choices), (300, 3))]
    args = operands(platform, ids=ids.to(platform))
    found = outcome(ops.moe, args, variant=variant)
    torch.testing.assert_close(found, outcome(by_loop, args), rtol=1e-4, atol=1e-4)
    assert not any(gradient[2].any() for gradient in found[3:])


@pytest.mark.parametrize("trained", [0, 2, 3, 4])
def test_only_the_wanted_gradient_is_computed(platform, trained):
    args = [x if place == trained else x.detach() for place, x in enumerate(operands(platform))]
    found = outcome(ops.moe, args, variant="optimized")
    torch.testing.assert_close(found, outcome(by_loop, args), rtol=1e-4, atol=1e-4)
    ran = {count.op for count in flbench.kernel_counts()}
    assert ("grouped_mm_backward" in ran) == (trained > 2)


def test_both_passes_repeat_bit_for_bit(platform):
    args = operands(platform, 3000, torch.bfloat16)
    torch.testing.assert_close(outcome(ops.moe, args), outcome(ops.moe, args), rtol=0, atol=0)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_it_compiles_whole(platform, is_transposed):
    args = operands(platform, 20)
    if is_transposed:
        args[3:] = [x.detach().mT.contiguous().mT.requires_grad_() for x in args[3:]]
    torch.library.opcheck(torch.ops.flbench.moe, args)
    compiled = torch.compile(ops.moe, fullgraph=True, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(outcome(compiled, args), outcome(ops.moe, args))


@pytest.mark.parametrize(
    ("place", "change", "error", "message"),
    [
        (0, lambda x: x[None], ValueError, r"give \[tokens, hidden\]"),
        (1, lambda ids: ids.float(), TypeError, "give int64 or int32"),
        (1, lambda ids: ids - 1, IndexError, "expert id -1 is out of range"),
        (1, lambda ids: ids * 0 + 7, IndexError, "give 0 to 5, or 6 for none"),
        (2, lambda weights: weights[:, :2], ValueError, r"\[tokens, top_k\] twice"),
        (4, lambda down: down.mT, ValueError, r"\[experts, 64, intermediate\]"),
        (5, lambda _: "relu", ValueError, "give silu, gelu or gelu_tanh"),
    ],
)
@pytest.mark.parametrize("variant", [None, "stock"])
def test_bad_input(place, change, error, message, variant):
    args = [*operands("cpu"), "silu"]
    args[place] = change(args[place])
    with pytest.raises(error, match=message):
        ops.moe(*args, variant=variant)


@pytest.mark.parametrize(
    ("weights", "status"),
    [
        ("routing_weights", "ok"),
        ("routing_weights * 1.03", "wrong"),
        ("routing_weights * (expert_ids != len(down_weight) - 1)", "wrong"),
        ("routing_weights.flip(1)", "wrong"),
    ],
)
def test_the_verdict_on_a_users_layer(save, weights, status):
    source = f"""
from flbench.ops._compositions import moe as by_loop


def mine(input, expert_ids, routing_weights, gate_up_weight, down_weight, activation):
    return by_loop(input, expert_ids, {weights}, gate_up_weight, down_weight, activation)
"""
    flags = ("--kernel", save(source, "mine.py"), "--variant", "mine", "--platform", "cpu")
    case = ("--shape", "64x128x48", "--dtype", "bf16")
    run = measure("moe", *flags, *case, command="verify", status=int(status != "ok"))
    assert {result["status"] for result in run["results"]} == {status}


@pytest.mark.gpu
def test_a_captured_graph_follows_new_ids():
    args = operands("cuda", 700, torch.bfloat16)
    outcome(ops.moe, args)
    args = [x.detach().requires_grad_(x.requires_grad) for x in args]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = outcome(ops.moe, args)
    args[1].random_(3)
    graph.replay()
    args = [x.detach().requires_grad_(x.requires_grad) for x in args]
    torch.testing.assert_close(found, outcome(ops.moe, args), rtol=0, atol=0)


@pytest.mark.gpu
def test_a_bad_id_faults_the_gpu_with_a_message():
    done = python("""
import torch, flbench
x, gate_up, down = (torch.ones(size, device="cuda") for size in [(1, 8), (2, 16, 8), (2, 8, 8)])
flbench.ops.moe(x, 3 * x.long(), x, gate_up, down).cpu()
""")
    assert done.returncode != 0
    assert "expert id 3 is out of range" in done.stdout

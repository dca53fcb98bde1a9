# SPDX-License-Identifier: Apache-2.0
"""What is particular to cross_entropy and linear_cross_entropy."""

import math

import pytest
import torch
import torch.nn.functional as F

import flbench
from flbench import ops
from helpers import by_variant, measure, python
from operator_calls import OURS, project_then_loss, results_and_gradients

REDUCTIONS = ["mean", "sum", "none"]
pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")


def agree(ours, theirs, args, variant=None, **options):
    got = results_and_gradients(lambda *a: ours(*a, **options, variant=variant), args)
    wanted = results_and_gradients(lambda *a: theirs(*a, **options), args)
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(11,), (6, 11), (3, 11, 5), (2, 11, 3, 4), (0, 11)])
@pytest.mark.parametrize("ignored", ["one class", "all"])
def test_every_shape_and_option(platform, variant, reduction, shape, ignored):
    x = torch.randn(shape, device=platform, requires_grad=True)
    target = torch.randint(11, shape[:1] + shape[2:] if len(shape) > 1 else (), device=platform)
    if ignored == "all":
        target.fill_(4)
    options = {"reduction": reduction, "ignore_index": 4, "label_smoothing": 0.2}
    args = [x, target, torch.rand(11, device=platform) + 0.5]
    agree(ops.cross_entropy, F.cross_entropy, args, variant, **options)


@pytest.mark.parametrize("variant", OURS)
def test_the_logits_stay_intact_and_backward_can_be_repeated(platform, variant):
    x = torch.randn(5, 50257, device=platform, requires_grad=True)
    before = x.detach().clone()
    loss = ops.cross_entropy(x, torch.arange(5, device=platform), variant=variant)
    first, second = (torch.autograd.grad(loss, x, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(x, before)
    assert torch.equal(first, second)


@pytest.mark.parametrize("variant", OURS)
def test_rows_without_a_number(platform, variant):
    x = torch.randn(3, 40, device=platform)
    x[:2] = -math.inf
    target = torch.tensor([0, -100, 0], device=platform)
    loss = ops.cross_entropy(x, target, reduction="none", variant=variant)
    torch.testing.assert_close(loss, F.cross_entropy(x, target, reduction="none"), equal_nan=True)


def test_probabilities_are_left_to_pytorch(monkeypatch):
    monkeypatch.delenv("FLAGOS_STRICT")
    args = [torch.randn(4, 6, requires_grad=True), torch.rand(4, 6, requires_grad=True)]
    agree(ops.cross_entropy, F.cross_entropy, args)
    assert [count.calls for count in flbench.kernel_counts() if count.declined] == [1]


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("label", [6, -1])
def test_a_label_out_of_range_on_a_cpu(variant, label):
    x, target = torch.ones(2, 6, requires_grad=True), torch.tensor([0, label])
    with pytest.raises(IndexError, match=f"Target {label} is out of bounds"):
        ops.cross_entropy(x, target, variant=variant)
    with pytest.raises(IndexError, match=f"Target {label} is out of bounds"):
        ops.linear_cross_entropy(x, torch.ones(6, 6), target, variant=variant)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "call",
    [
        "cross_entropy(x, t)",
        "linear_cross_entropy(x, x[:5], t)",
        "linear_cross_entropy(x.requires_grad_(), x[:5], t)",
    ],
)
def test_a_label_out_of_range_stops_a_gpu(call):
    done = python(
        "import torch, flbench; x = torch.ones(64, 5, device='cuda');"
        f"t = torch.full((64,), 5, device='cuda'); print(flbench.ops.{call}.item())"
    )
    assert done.returncode != 0
    assert "out of bounds" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, t: ops.cross_entropy(x, t[:3]), "needs a label for each"),
        (lambda x, t: ops.cross_entropy(x, t, x[0, :5]), "one for each of 6 classes"),
        (lambda x, t: ops.cross_entropy(x, t, label_smoothing=1.5), "from 0 to 1"),
        (lambda x, t: ops.cross_entropy(x, t, reduction="max"), "not a valid reduction"),
        (lambda x, t: ops.linear_cross_entropy(x, x, t[:3]), "needs a label for each"),
        (lambda x, t: ops.linear_cross_entropy(x, x.t(), t), r"\[classes, hidden\]"),
        (lambda x, t: ops.linear_cross_entropy(x, x, t, x[0]), "the bias has shape"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        call(torch.ones(4, 6), torch.zeros(4, dtype=torch.long))


def head(device, dtype=torch.float32, tokens=(3, 400)):
    x = torch.randn(*tokens, 16, device=device, dtype=dtype, requires_grad=True)
    weight = (torch.randn(301, 16, device=device, dtype=dtype) / 4).requires_grad_()
    return [x, weight, torch.randint(301, tokens, device=device)]


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("tokens", [(3, 400), (0,)])
def test_projection_over_several_slices(platform, variant, reduction, tokens):
    args = head(platform, tokens=tokens)
    options = {"reduction": reduction, "ignore_index": 7}
    got = results_and_gradients(
        lambda *a: ops.linear_cross_entropy(*a, **options, variant=variant), args
    )
    wanted = results_and_gradients(lambda *a: project_then_loss(*a, **options), args)
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=2e-4, equal_nan=True)


def test_a_training_step_forms_the_logits_once():
    loss = ops.linear_cross_entropy(*head("cpu"))
    loss.backward()
    kernels = {c.op: (c.kernel, c.calls) for c in flbench.kernel_counts() if "entropy" in c.op}
    assert kernels == {"linear_cross_entropy_backward": ("at::mm+rows_in_place", 1)}


def test_f16_gradients_wait_for_the_scaler(platform):
    x, weight, target = head(platform, torch.half, (20000,))
    loss = ops.linear_cross_entropy(x, weight / 512, target, dtype=torch.float32)
    (got,) = torch.autograd.grad(loss * 65536, x)
    exact = project_then_loss(x.double(), (weight / 512).double(), target)
    (wanted,) = torch.autograd.grad(exact * 65536, x)
    assert (got - wanted).float().norm() / wanted.float().norm() < 1e-3


def test_projection_under_autocast(platform):
    args = head(platform)
    with torch.autocast(platform, torch.bfloat16):
        got = results_and_gradients(ops.linear_cross_entropy, args)
        wanted = results_and_gradients(project_then_loss, args)
    for a, b in zip(got, wanted, strict=True):
        assert a.dtype == b.dtype
        assert (a - b).norm() / b.norm() < 1e-2


def test_the_full_logits_never_exist(platform):
    case = ("--shape", "4096x2000", "--param", "hidden=16", "--dtype", "f32", "--pass", "backward")
    args = ("linear_cross_entropy", "--platform", platform, *case, "--variant", "optimized,stock")
    peaks = {
        variant: result["metrics"]["memory.peak_bytes"]
        for variant, result in by_variant(measure(*args, command="verify")).items()
    }
    logits = 4096 * 2000 * 4
    assert peaks["optimized"] < logits / 3
    assert peaks["stock"] > 2 * logits

# SPDX-License-Identifier: Apache-2.0
"""flbench.ops and flbench.route, on backing tensors, with no device registered."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import flbench
from helpers import plugin, python

VARIANTS = ["baseline", "optimized", "stock"]
OPERATORS = {
    "gelu": (flbench.ops.gelu, F.gelu, {}),
    "gelu_tanh": (flbench.ops.gelu, F.gelu, {"approximate": "tanh"}),
    "softmax": (flbench.ops.softmax, F.softmax, {"dim": -1}),
    "softmax_columns": (flbench.ops.softmax, F.softmax, {"dim": 0}),
}
pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")


def ran():
    return {count.op: count.variant for count in flbench.kernel_counts() if count.kernel}


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_values_and_gradients(platform, name, variant):
    ours, theirs, options = OPERATORS[name]
    x = torch.randn(33, 70, device=platform).t().requires_grad_()
    exact = x.detach().double().requires_grad_()
    y, expected = ours(x, **options, variant=variant), theirs(exact, **options)
    torch.testing.assert_close(y, expected.float())
    for seed in (torch.randn_like(y), torch.randn(33, device=platform).expand_as(y)):
        (got,) = torch.autograd.grad(y, x, seed, retain_graph=True)
        (wanted,) = torch.autograd.grad(expected, exact, seed.double(), retain_graph=True)
        torch.testing.assert_close(got, wanted.float())
    assert set(ran().values()) == {variant}
    assert len(ran()) == 2


@pytest.mark.parametrize("name", OPERATORS)
def test_second_derivatives(name):
    ours, theirs, options = OPERATORS[name]
    x, weight = torch.randn(5, 9, requires_grad=True), torch.randn(5, 9)

    def curvature(op):
        (slope,) = torch.autograd.grad((op(x, **options) * weight).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    torch.testing.assert_close(curvature(ours), curvature(theirs))


@pytest.mark.parametrize("variant", VARIANTS[:2])
def test_softmax_edges(platform, variant):
    x = torch.full((2, 32768), -math.inf, device=platform)
    x[:, -1] = 0
    x[1, 5] = math.nan
    y = flbench.ops.softmax(x, -1, variant=variant)
    assert (y[0, -1].item(), y[0].sum().item()) == (1, 1)
    assert y[1].isnan().all()
    assert flbench.ops.softmax(torch.tensor(3.0, device=platform), 0, variant=variant).item() == 1


@pytest.mark.parametrize(
    ("dtype", "form"), list(itertools.product([torch.half, torch.bfloat16], ["none", "tanh"]))
)
def test_gelu_of_every_finite_value_is_a_number(platform, dtype, form):
    x = torch.arange(-32768, 32768, device=platform).to(torch.int16).view(dtype)
    x = x[x.isfinite()].requires_grad_()
    y = flbench.ops.gelu(x, form)
    y.backward(torch.ones_like(y))
    assert y.isfinite().all()
    assert x.grad.isfinite().all()


@pytest.mark.parametrize("variant", VARIANTS[:2])
def test_a_subnormal_probability_still_has_its_gradient(platform, variant):
    y = torch.tensor([[1, 2.0**-130]], device=platform)
    dy = torch.tensor([[0, 2.0**20]], device=platform)
    dx = torch.ops.flbench.softmax_backward(dy, y, -1, torch.float32, variant=variant)
    assert dx[0, 1].item() == 2.0**-110


def test_softmax_dtype():
    x = torch.randn(4, 8, dtype=torch.bfloat16)
    torch.testing.assert_close(
        flbench.ops.softmax(x, 1, torch.float32), x.softmax(1, torch.float32)
    )


@pytest.mark.parametrize("name", OPERATORS)
def test_traces_with_dynamic_shapes(name):
    ours, theirs, options = OPERATORS[name]
    compiled = torch.compile(
        lambda x: ours(x, **options), backend="aot_eager", fullgraph=True, dynamic=True
    )
    x = torch.randn(6, 10, requires_grad=True)
    got, wanted = (
        torch.autograd.grad(y.square().sum(), x) for y in (compiled(x), theirs(x, **options))
    )
    torch.testing.assert_close(got, wanted)


def test_routes_nest_and_end():
    x = torch.randn(4, 4)
    with flbench.route("baseline"), flbench.route(softmax="stock"):
        flbench.ops.softmax(flbench.ops.gelu(x), 0)
    assert ran() == {"gelu": "baseline", "softmax": "stock"}
    flbench.reset_kernel_counts()
    flbench.ops.gelu(x)
    assert ran() == {"gelu": "optimized"}


def test_backward_remembers_its_variant():
    with flbench.route("baseline"):
        y = flbench.ops.gelu(torch.randn(4, requires_grad=True))
    y.sum().backward()
    assert ran() == {"gelu": "baseline", "gelu_backward": "baseline"}


def test_a_decline_raises_if_strict_and_is_counted_if_not(monkeypatch):
    x = torch.randn(4, dtype=torch.double)
    with pytest.raises(RuntimeError, match="declined"):
        flbench.ops.gelu(x)
    monkeypatch.delenv("FLAGOS_STRICT")
    assert torch.equal(flbench.ops.gelu(x), F.gelu(x))
    assert [count.calls for count in flbench.kernel_counts() if count.declined] == [2]
    assert ran() == {"gelu": "stock"}


def test_bad_arguments():
    with pytest.raises(ValueError, match="unknown variant 'best'"), flbench.route("best"):
        pass
    with pytest.raises(ValueError, match="unknown operator 'gleu'"), flbench.route(gleu="stock"):
        pass
    with pytest.raises(ValueError, match="unknown variant 'best'"):
        flbench.ops.gelu(torch.ones(1), variant="best")
    with pytest.raises(RuntimeError, match="approximate must be"):
        flbench.ops.gelu(torch.ones(1), "fast")
    with pytest.raises(IndexError, match="Dimension out of range"):
        flbench.ops.softmax(torch.ones(1), 3)


def test_a_plugin_adds_a_variant():
    flbench.load_plugin(plugin("example_kernel")[1])
    x = torch.randn(9)
    torch.testing.assert_close(flbench.ops.gelu(x, variant="mine"), F.gelu(x))
    assert [count.kernel for count in flbench.kernel_counts()] == ["my_gelu"]


def test_importing_registers_no_device():
    assert not hasattr(torch, "flagos")


def test_another_pytorch_is_named():
    done = python("import torch; torch.__version__ = '9.9.9'; import flbench")
    assert f"built against PyTorch {torch.__version__} and this is 9.9.9" in done.stderr

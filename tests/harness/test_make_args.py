# SPDX-License-Identifier: Apache-2.0
"""Benchmarks whose arguments a function makes from a shape, a dtype and parameters."""

import re
import weakref

import pytest
import torch

import flbench
from flbench._harness import definitions
from flbench._harness.case_grid import CaseGrid

QUICK = {"budget": 0, "timer": "wall", "quiet": True, "device": "cpu"}


def one_tensor(shape, dtype):
    return torch.randn(shape, dtype=dtype)


def negation(make_args=one_tensor, **options):
    options = {"shape": (4, 4), "reference": torch.neg} | options
    return flbench.bench({"mine": torch.neg}, make_args=make_args, **QUICK, **options)


@pytest.mark.alone
def test_every_combination_is_a_case_and_one_is_in_memory_at_a_time():
    made = []

    def make_args(shape, dtype, bias):
        assert not any(tensor() is not None for tensor in made)
        m, n, k = shape
        a, b = torch.randn(m, k, dtype=dtype), torch.randn(k, n, dtype=dtype)
        made.append(weakref.ref(a))
        return a, b, torch.randn(n, dtype=dtype) if bias else None

    def linear(a, b, bias):
        return torch.nn.functional.linear(a, b.T, bias)

    result = flbench.bench(
        {"mine": linear, "no_bias": lambda a, b, bias: a @ b},
        reference=linear,
        make_args=make_args,
        shape=[(2, 3, 4), "2x3x8"],
        dtype=torch.bfloat16,
        params={"bias": [False, True]},
        nbytes=lambda a, b, bias: a.nbytes + b.nbytes,
        **QUICK,
    )
    found = [(r["params"], r["status"]) for r in result.results if r["variant"] == "no_bias"]
    assert found == [
        ({"shape": shape, "dtype": "bf16", "bias": bias, "pass": "forward"}, status)
        for shape in ("2x3x4", "2x3x8")
        for bias, status in (("False", "ok"), ("True", "wrong"))
    ]
    sizes = [r["metrics"]["work.bytes"] for r in result.results if r["variant"] == "mine"]
    assert sizes == [40, 40, 80, 80]


@pytest.mark.alone
def test_a_seed_makes_every_trials_arguments_and_grad_adds_the_backward():
    def make_args(shape, seed):
        return (torch.rand(shape) + 1).requires_grad_()

    options = {"reference": torch.abs, "make_args": make_args, "shape": "8x8", **QUICK}
    result = flbench.bench({"positive_only": torch.clone}, **options)
    assert [(r["params"]["pass"], r["status"]) for r in result.results] == [
        ("forward", "ok"),
        ("backward", "ok"),
    ]


@pytest.mark.alone
def test_modules_start_each_case_as_they_were():
    mine, reference = torch.nn.LayerNorm(8), torch.nn.LayerNorm(8)
    options = {"make_args": one_tensor, "shape": [(2, 8), (3, 8)], **QUICK}
    assert flbench.bench({"mine": mine}, reference=reference, **options).ok
    assert all(torch.equal(norm.weight, torch.ones(8)) for norm in (mine, reference))


@pytest.mark.parametrize(
    ("standard", "text", "value"),
    [
        ([4], "08", 8),
        ([0.5], "2", 2.0),
        ([True], "false", False),
        (["sum"], "3", "3"),
        ([None], "3", 3),
        ([None, 16], "None", None),
        ([None], "silu", "silu"),
        ([torch.tanh, torch.relu], "relu", torch.relu),
        ([torch.float16], "bf16", torch.bfloat16),
        ([(1, 2)], "(1, 2)", (1, 2)),
    ],
)
def test_a_value_from_the_command_line_has_its_parameters_type(standard, text, value):
    grid = CaseGrid(lambda option: [option], None, None, {"option": standard})
    (case,) = grid.cases({"option": [text, text]}, to_verify=False)
    (given,) = grid.arguments(case, torch.device("cpu"), 0)
    assert (given, type(given)) == (value, type(value))


@pytest.mark.parametrize(
    ("standard", "text", "advice"),
    [([4], "4.5", "like 4"), ([True], "2", "true or false"), ([torch.tanh], "exp", "one of tanh")],
)
def test_a_value_of_another_type_is_refused(standard, text, advice):
    grid = CaseGrid(lambda option: option, None, None, {"option": standard})
    with pytest.raises(ValueError, match=f"option cannot be '{text}'; give .*{advice}"):
        grid.cases({"option": [text]}, to_verify=False)


def test_edge_shapes_are_verified_unless_a_shape_or_parameter_is_chosen():
    grid = CaseGrid(lambda shape, dtype, n=1: shape, (8, 8), None, {}, [(1, 1)])

    def shapes(chosen, to_verify):
        return [case["shape"] for case in grid.cases(chosen, to_verify)]

    assert shapes({"dtype": ["f16"]}, True) == ["8x8", "1x1"]
    assert shapes({}, False) == shapes({"n": ["2"]}, True) == ["8x8"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": "4x"}, "malformed shape '4x'"),
        ({"shape": (1 << 30, 1 << 20)}, "cannot fit in memory"),
        ({"shape": None}, "takes 'shape', which has no values"),
        ({"shape": []}, "shape has no values"),
        ({"dtype": "f33"}, "unknown dtype 'f33'"),
        ({"params": {"width": 3}}, "does not take 'width'"),
        ({"params": {"pass": 3}}, "cannot have 'pass'"),
        ({"passes": "backward"}, "no backward"),
        ({"args": torch.ones(3)}, "takes the place of `args`"),
        ({"make_args": lambda shape, dtype: torch.ones(shape), "dtype": "f16"}, "use its `dtype`"),
        ({"make_args": lambda shape: shape[2]}, "for shape=4x4: `make_args` raised IndexError"),
        ({"nbytes": lambda: 1}, "`nbytes` or `flops` raised TypeError"),
        ({"reference": lambda x: x.view(3)}, "on custom 4x4 f32 forward, the reference raised"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        negation(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": torch.ones(2), "shape": (2,)}, "go with `make_args`"),
        ({"args": torch.ones(2), "timer": "hot"}, "no option 'timer'"),
        ({"args": torch.ones(2), "name": "taken"}, "defined already"),
        ({"args": torch.ones(2), "variants": [torch.neg]}, "functions by name"),
    ],
)
def test_a_bad_definition(options, message, monkeypatch):
    monkeypatch.setattr(definitions, "defined", [])
    monkeypatch.setattr(definitions, "grids", {})
    usual = {"variants": torch.neg, "reference": torch.neg}
    flbench.define_benchmark("taken", make_args=one_tensor, shape=(2,), **usual)
    with pytest.raises(ValueError, match=message):
        flbench.define_benchmark(**{"name": "new"} | usual | options)
    assert len(definitions.defined) == 1


def test_an_unknown_operator_leads_to_a_reference():
    with pytest.raises(ValueError, match=r"did you mean rms_norm.*give reference="):
        flbench.bench(torch.neg, op="RMSNorm")

# SPDX-License-Identifier: Apache-2.0
"""flbench.ops against PyTorch, on seeded random calls. Where the two differ, fp64 decides.

A failure names its seed. FLBENCH_SEEDS=FIRST:END replays or widens the search.
"""

import os

import pytest
import settings
import torch
from drawn_calls import DRAWERS
from draws import Draw

import flbench
from flbench.ops import _fp8, _w4a16, _w4a16_packing

ROUNDINGS = 8
"""How many times PyTorch's own error ours may be."""


def seeds(quick, long):
    if chosen := os.environ.get("FLBENCH_SEEDS"):
        return [pytest.param(range(*map(int, chosen.split(":"))), id=chosen)]
    return [
        pytest.param(range(quick), id="quick"),
        pytest.param(range(quick, long), id="long", marks=pytest.mark.slow),
    ]


def in_fp64(x):
    """The judge runs on the CPU, so that it is the same for every device."""
    if not torch.is_tensor(x):
        return x
    return x.to("cpu", torch.float64 if x.is_floating_point() else x.dtype)


def outcome(setting, function, call, convert=lambda x: x, **options):
    operands = [convert(x) for x in call.operands]

    def of_trained(*trained):
        given = dict(zip(call.trained, trained, strict=True))
        return function(
            *(given.get(place, x) for place, x in enumerate(operands)), **call.options, **options
        )

    results = setting(of_trained, [operands[place] for place in call.trained])
    return [x.detach().to(call.operands[0].device) for x in results]


def largest(x):
    return x.abs().nan_to_num(0, 0).max() if x.numel() else x.new_zeros(())


def attention_error(call, exact, place, unit):
    """What every fused attention loses, PyTorch's too, and its plain composition does not. Scores
    are rounded to f32. The gradients of q and k are differences of terms as large as dout * out, of
    which they have only the rounded out."""
    q, k, v = (largest(x.double().norm(dim=-1)) for x in call.operands[:3])
    scale = call.options.get("scale") or call.operands[0].shape[-1] ** -0.5
    error = torch.finfo(torch.float32).eps * scale * q * k * largest(exact)
    sharing = call.operands[0].numel() / max(call.operands[1].numel(), 1)  # queries to a key
    factor = {1: k, 2: q * max(sharing, 1) ** 0.5}.get(place, 0)
    return error + unit * scale * settings.LARGEST_SEED * v * factor


def check(ours, theirs, exact, call, place, unit, terms):
    """`unit` is the spacing of the coarsest type on the way, and `terms` the size of its values."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    floor = torch.finfo(ours.dtype).tiny
    is_rounded_right = ours == exact.to(ours.dtype)  # which may be to an infinity
    ours, theirs = ours.double(), theirs.double()
    is_lost = ~theirs.isfinite() & ~exact.isfinite()
    assert not ours[is_lost].isfinite().any(), "a NaN or an infinity is hidden"
    cancels = call.rstd and place == 1  # and whether inf - inf is met depends on the order
    if not call.spreads and not cancels:
        assert ours[theirs.isnan() & exact.isnan()].isnan().all(), "NaN is not NaN"
    is_sound = theirs.isfinite() & exact.isfinite()
    allowed = ROUNDINGS * (largest(theirs - exact) + unit * terms) + floor
    if call.has_gelu and place > 0:
        allowed += torch.finfo(torch.float32).eps
    if cancels:
        allowed += torch.finfo(torch.float32).eps * ROUNDINGS * settings.LARGEST_SEED * call.rstd
    if call.is_attention:
        allowed += attention_error(call, exact, place, unit)
    error = (ours - exact)[is_sound & ~is_rounded_right].abs()
    assert (error <= allowed).all(), f"off by {error.max():.3g}, and may be by {allowed:.3g}"


def compare(name, setting, draw, variant):
    call = DRAWERS[name](draw)
    theirs = outcome(setting, call.theirs, call)
    exact = outcome(setting, call.theirs, call, in_fp64)
    ours = outcome(setting, call.ours, call, variant=variant)
    is_bf16 = setting is settings.autocast and draw.dtype == torch.float32
    unit = torch.finfo(torch.bfloat16 if is_bf16 else draw.dtype).eps
    masks = call.frozen if call.is_attention else ()
    given = [
        x for place, x in enumerate(call.operands) if torch.is_tensor(x) and place not in masks
    ]
    if call.spreads and not all(x.isfinite().all() for x in given):
        is_lost = not theirs[0].isfinite().all() and not exact[0].isfinite().all()
        # Scores that are all -inf are a query that sees nothing, so only its gradients show them.
        has_infinite_scores = call.is_attention and any(x.isinf().any() for x in given[:2])
        is_hidden = all(x.isfinite().all() for x in (ours if has_infinite_scores else ours[:1]))
        assert not (is_lost and is_hidden), "a NaN or an infinity is hidden"
        return
    first = int(setting is settings.per_sample_gradients)  # which has no result before them
    for place, results in enumerate(zip(ours, theirs, exact, strict=True), first):
        peers = exact[:2] if place == 0 else exact  # the forward's results, or all
        terms = max(map(largest, peers if place in call.differences else results[2:]))
        try:
            check(*results, call, place, unit, terms)
        except AssertionError as error:
            error.add_note(f"in result {place}")
            raise
    if call.keeps_layout and setting is settings.eager and ours[0].numel():
        strides = [
            [s for s, n in zip(y.stride(), y.shape, strict=True) if n > 1]
            for y in (ours[0], theirs[0])
        ]
        assert strides[0] == strides[1]


def search(name, setting, values, platform, seed_range):
    failures = []
    for seed in seed_range:
        draw = Draw(f"{name} {values} {seed}", platform, values)
        variant = "baseline" if seed % 4 == 3 else "optimized"
        try:
            compare(name, setting, draw, variant)
        except Exception as error:
            cause = " ".join([*str(error).splitlines()[:1], *getattr(error, "__notes__", [])])
            failures.append(f"seed {seed}, {variant}, {draw.dtype}: {type(error).__name__} {cause}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


def test_every_operator_is_drawn():
    """The exceptions have no gradient, and tests of their own."""
    exceptions = {"adamw", "scaled_mm", "mla_decode_attention", "sample"}
    for module in (_fp8, _w4a16, _w4a16_packing):
        exceptions.update(module.__all__)
    assert set(flbench.ops.__all__) - set(DRAWERS) == exceptions


@pytest.mark.parametrize("seed_range", seeds(12, 400))
@pytest.mark.parametrize("values", ["extreme", "non_finite"])
@pytest.mark.parametrize("name", DRAWERS)
def test_values_and_gradients(platform, name, values, seed_range):
    search(name, settings.eager, values, platform, seed_range)


@pytest.mark.parametrize("seed_range", seeds(6, 60))
@pytest.mark.parametrize("name", DRAWERS)
def test_autocast(platform, name, seed_range):
    search(name, settings.autocast, "normal", platform, seed_range)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("seed_range", seeds(1, 12))
@pytest.mark.parametrize("setting", settings.DECOMPOSED, ids=lambda setting: setting.__name__)
@pytest.mark.parametrize("name", DRAWERS)
def test_subclasses_and_transforms(platform, name, setting, seed_range, monkeypatch):
    monkeypatch.delenv("FLAGOS_STRICT")
    search(name, setting, "normal", platform, seed_range)

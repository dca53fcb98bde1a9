# SPDX-License-Identifier: Apache-2.0
"""sample through flbench.ops. test_kernels.py has every kernel case."""

import math

import pytest
import torch

from flbench import ops

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")

variants = pytest.mark.parametrize("variant", ["baseline", "optimized", "stock"])


@variants
@pytest.mark.parametrize(
    ("top_k", "top_p", "min_p"), [(0, 1.0, 0.0), (7, 1.0, 0.0), (0, 0.6, 0.0), (12, 0.9, 0.2)]
)
def test_frequencies_are_those_of_transformers_filters(platform, variant, top_k, top_p, min_p):
    transformers = pytest.importorskip("transformers")
    draws, logits = 20000, torch.randn(1, 30)
    filtered = transformers.TopKLogitsWarper(top_k or 30)(None, logits / 0.7)
    filtered = transformers.TopPLogitsWarper(top_p)(None, filtered)
    wanted = transformers.MinPLogitsWarper(min_p)(None, filtered).softmax(1)[0] * draws
    rows = logits.to(platform).expand(draws, -1)
    tokens = ops.sample(rows, 0.7, top_k, top_p, min_p, seed=3, variant=variant)
    found = tokens.cpu().bincount(minlength=30)
    assert ((found - wanted).abs() <= 5 * wanted.sqrt()).all()


@variants
def test_neighbouring_seeds_draw_independently(platform, variant):
    seeds = torch.arange(20001, device=platform)
    tokens = ops.sample(torch.zeros(20001, 4, device=platform), seed=seeds, variant=variant)
    assert ((4 * tokens[1:] + tokens[:-1]).bincount() - 1250).abs().max() < 5 * 1250**0.5


@variants
def test_a_rows_own_seed_holds_in_any_batch(platform, variant):
    logits, seeds = torch.randn(40, 3001, device=platform), torch.arange(40, device=platform)
    settings = {"top_k": 200, "top_p": 0.9, "variant": variant}
    tokens = ops.sample(logits, seed=seeds, **settings)
    assert torch.equal(ops.sample(logits.flip(0), seed=seeds.flip(0), **settings), tokens.flip(0))
    assert ops.sample(logits[7].clone(), seed=7, **settings) == tokens[7]


def test_the_default_seed_follows_pytorchs_generator(platform):
    logits = torch.zeros(2, 8, 1000, device=platform, requires_grad=True)
    torch.manual_seed(1)
    first, second = ops.sample(logits), ops.sample(logits)
    torch.manual_seed(1)
    assert first.shape == (2, 8)
    assert torch.equal(ops.sample(logits), first)
    assert not torch.equal(first, second)


@variants
def test_greedy_rows_and_rows_with_no_distribution(platform, variant):
    logits = torch.zeros(6, 100, device=platform)
    logits[:2, [17, 60]] = 1
    logits[2, 5], logits[3, 99], logits[4:] = math.nan, math.inf, -math.inf
    logits[5, 42] = -1e30
    temperatures = torch.tensor([0, 0, 1, 1, 1, 1.0], device=platform)
    tokens = ops.sample(logits, temperatures, top_k=50, top_p=0.5, variant=variant)
    assert tokens.tolist() == [17, 17, -1, -1, -1, 42]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": -1.0}, "temperature is -1; give 0 or more"),
        ({"top_p": 90}, "top_p is 90; give 0 to 1"),
        ({"min_p": math.nan}, "min_p is nan"),
        ({"top_k": torch.ones(4)}, "give one integer or one for each of the 4 rows"),
        ({"temperature": torch.ones(3)}, "each of the 4 rows"),
    ],
)
def test_bad_input_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        ops.sample(torch.ones(4, 9), **settings)

# SPDX-License-Identifier: Apache-2.0
"""mla_decode_attention through flbench.ops. test_kernels.py has every kernel case."""

import math

import pytest
import torch

from flbench import ops
from operator_calls import skip_unless_it_runs

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")


@pytest.mark.parametrize("variant", ["baseline", "optimized", "stock"])
@pytest.mark.parametrize("page", [1, 16, 64])
def test_uneven_sequences_read_only_their_own_rows(platform, variant, page):
    """The rest of the cache is NaN, and the rest of the table is out of range."""
    skip_unless_it_runs(platform, variant)
    lengths, most = [0, 1, 700, 64, 0, 131], 768 // page
    query = torch.randn(6, 2, 5, 576).bfloat16()
    cache = torch.full((6 * most, page, 1, 576), math.nan).bfloat16()
    table = torch.randperm(6 * most).view(6, most)
    wanted = torch.zeros(6, 2, 5, 512).double()
    for b, length in enumerate(lengths):
        keys, places = torch.randn(length, 576).bfloat16(), torch.arange(length)
        cache[table[b, places // page], places % page, 0] = keys
        table[b, math.ceil(length / page) :] = -1
        for i, seen in enumerate([keys[:-1].double(), keys.double()]):
            wanted[b, i] = (query[b, i].double() @ seen.T * 0.1).softmax(1) @ seen[:, :512]
    args = (x.to(platform) for x in (query, cache, table.int(), torch.tensor(lengths).int()))
    found = ops.mla_decode_attention(*args, scale=0.1, variant=variant)
    torch.testing.assert_close(found.cpu().double(), wanted, rtol=0.02, atol=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cache": torch.ones(2, 4, 512)}, r"\[pages, page size, width\]"),
        ({"value_width": 600}, "give 1 to 576"),
        ({"lengths": torch.tensor([9], dtype=torch.int32)}, "length 9 is out of range"),
        ({"block_table": torch.tensor([[0, 2]], dtype=torch.int32)}, "page 2 is out of range"),
    ],
)
def test_bad_input_is_named(change, message):
    named = {"query": torch.ones(1, 2, 576), "cache": torch.ones(2, 4, 576)}
    named |= {"block_table": torch.tensor([[0, 1]]).int(), "lengths": torch.tensor([8]).int()}
    with pytest.raises((ValueError, RuntimeError), match=message):
        ops.mla_decode_attention(**named | change)

# SPDX-License-Identifier: Apache-2.0
"""The serving operators together: under torch.compile, and in a CUDA graph."""

import pytest
import torch

from flbench import ops
from operator_calls import skip_unless_it_runs

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")


def make_step(platform):
    def random(*shape):
        return torch.randn(shape, dtype=torch.bfloat16, device=platform)

    experts, expert_scales = ops.quantize_fp8(random(2, 1152, 256) / 16, 128)
    down, down_scales = ops.quantize_fp8(random(256, 512), 128)
    head = ops.pack_int4(torch.randint(16, (1000, 256), device=platform), random(1000, 2) / 999)
    norm, cache = random(256), random(6, 64, 576)
    table = torch.arange(6, dtype=torch.int32, device=platform).view(3, 2)

    def step(x, offs, lengths, seed):
        codes, scales = ops.rms_norm_quantize_fp8(x, norm)
        query = ops.blockwise_scaled_mm(codes, experts, scales, expert_scales, None, offs)
        heads = ops.mla_decode_attention(query.view(-1, 2, 576), cache, table, lengths)
        codes, scales = ops.swiglu_quantize_fp8(heads[:, 0], heads[:, 1])
        logits = ops.linear_w4a16(ops.blockwise_scaled_mm(codes, down, scales, down_scales), head)
        return logits, ops.sample(logits, 0.9, 40, 0.95, seed=seed)

    def arguments(n):
        integers = ([n, 3], [100 - n, 1, 40 * n], n)
        return [random(3, 256), *(torch.tensor(x, device=platform).int() for x in integers)]

    return step, arguments


def test_it_compiles_whole(platform):
    skip_unless_it_runs(platform, "optimized")
    step, arguments = make_step(platform)
    args = arguments(1)
    compiled = torch.compile(step, backend="aot_eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(compiled(*args), step(*args), rtol=0, atol=0)


@pytest.mark.gpu
def test_a_graph_follows_new_ends_lengths_and_seeds():
    skip_unless_it_runs("cuda", "optimized")
    step, arguments = make_step("cuda")
    args, graph = arguments(1), torch.cuda.CUDAGraph()
    step(*args)
    with torch.cuda.graph(graph):
        results = step(*args)
    for n in (0, 2, 3):
        torch._foreach_copy_(args[1:], arguments(n)[1:])
        graph.replay()
        torch.testing.assert_close(results, step(*args), rtol=0, atol=0)

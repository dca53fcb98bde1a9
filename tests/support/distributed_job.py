# SPDX-License-Identifier: Apache-2.0
"""One rank of a torchrun job on flagos; see test_distributed.py. Its argument is the backend."""

import copy
import os
import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import flbench.flagos

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
RANKS = list(range(WORLD))


def mine(count=1):
    return torch.full((count,), float(RANK), device="flagos")


def collectives():
    x = mine()
    future = dist.all_reduce(x, async_op=True).get_future()
    assert future.then(lambda done: done.value()[0] * 2).wait().item() == 2 * sum(RANKS)
    assert future.value()[0] is x
    with torch.inference_mode():
        dist.broadcast(x := mine(), src=WORLD - 1)
        assert x.item() == WORLD - 1
    dist.all_gather(parts := [mine() for _ in RANKS], mine())
    dist.all_gather_into_tensor(whole := mine(WORLD), mine())
    dist.all_to_all_single(swapped := mine(WORLD), mine(WORLD))
    dist.all_gather_object(objects := [None] * WORLD, RANK)
    assert torch.cat(parts).tolist() == whole.tolist() == swapped.tolist() == objects == RANKS
    dist.reduce_scatter_tensor(x := mine(), mine(WORLD))
    assert x.item() == functional.all_reduce(mine(), "sum", dist.group.WORLD).item() == sum(RANKS)
    dist.all_reduce(x := mine(), dist.ReduceOp.MAX, group=dist.new_group(RANKS))
    assert x.item() == WORLD - 1
    if WORLD > 1:
        x = mine()
        (dist.send if RANK else dist.recv)(x, 1 - RANK)
        assert x.item() == 1
    dist.barrier()


def trained(net, rows):
    draw = torch.Generator().manual_seed(1)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
    for _ in range(5):
        x = torch.randn(16, 8, generator=draw).to("flagos")[rows]
        optimizer.zero_grad()
        F.cross_entropy(net(x), x[:, :4].argmax(1)).backward()
        optimizer.step()
    return [p.full_tensor() if hasattr(p, "full_tensor") else p for p in net.parameters()]


def training():
    torch.manual_seed(0)
    start = nn.Sequential(nn.Linear(8, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 4))
    fresh = lambda: copy.deepcopy(start).to("flagos")  # noqa: E731
    alone, share = trained(fresh(), slice(None)), slice(RANK, None, WORLD)
    for options in (
        {},
        {"gradient_as_bucket_view": True, "find_unused_parameters": True},
        {"device_ids": [torch.flagos.current_device()]},
    ):
        torch.testing.assert_close(
            trained(DistributedDataParallel(fresh(), **options), share), alone
        )
    compressed = DistributedDataParallel(fresh())
    compressed.register_comm_hook(None, fp16_compress_hook)
    torch.testing.assert_close(trained(compressed, share), alone, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(trained(fully_shard(fresh()), share), alone)


if __name__ == "__main__":
    device = torch.device("flagos", RANK % torch.flagos.device_count())
    torch.flagos.set_device(device)
    if sys.argv[1] == "by_device":
        dist.init_process_group(device_id=device)
    else:
        dist.init_process_group(None if sys.argv[1] == "default" else sys.argv[1])
    collectives()
    training()
    assert any(row.variant == "optimized" for row in flbench.kernel_counts())
    os.write(1, f"rank {RANK} is done on {dist.get_backend()}\n".encode())
    dist.destroy_process_group()

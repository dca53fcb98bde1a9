# SPDX-License-Identifier: Apache-2.0
"""What training uses: autocast, optimizers, higher derivatives, threads, graphs, profiles."""

import copy
import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint

import flbench.flagos
from operator_calls import results_and_gradients

BACKING = flbench.flagos.PLATFORM


def network():
    layers = [nn.Linear(16, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 32), nn.RMSNorm(32)]
    return nn.Sequential(*layers, nn.SiLU(), nn.Linear(32, 4))


def batch(device):
    x = torch.randn(64, 16, generator=torch.Generator().manual_seed(0))
    return x.to(device), x[:, :4].argmax(1).to(device)


def step(net, optimizer, x, labels):
    optimizer.zero_grad()
    loss = F.cross_entropy(net(x), labels)
    loss.backward()
    optimizer.step()
    return loss.detach()


@pytest.mark.parametrize("mode", [{"foreach": False}, {"foreach": True}, {"fused": True}])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adam, torch.optim.SGD])
def test_optimizers(kind, mode):
    start = network()

    def losses(device):
        net = copy.deepcopy(start).to(device)
        optimizer = kind(net.parameters(), lr=0.01, **mode)
        optimizer.register_step_pre_hook(
            lambda *_: nn.utils.clip_grad_norm_(net.parameters(), 1) and None
        )
        first = step(net, optimizer, *batch(device))
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        return torch.stack([first, *(step(net, optimizer, *batch(device)) for _ in range(5))]).cpu()

    torch.testing.assert_close(losses("flagos"), losses("cpu"), atol=1e-4, rtol=1e-4)


CAST = {
    "linear": lambda x: F.linear(x, x),
    "softmax": lambda x: (x @ x).softmax(0),
    "sum": lambda x: (x @ x).sum(),
    "sum_as_asked": lambda x: (x @ x).sum(dtype=torch.float64),
    "norm": lambda x: (x @ x).norm(),
    "layer_norm": lambda x: F.layer_norm(x @ x, (8,), x[0]),
    "rms_norm": lambda x: F.rms_norm(x @ x, (8,)),
    "cross_entropy": lambda x: F.cross_entropy(x @ x, x.argmax(0)),
    "mse": lambda x: F.mse_loss(x @ x, x),
    "cat": lambda x: torch.cat([x @ x, x]),
    "addcmul": lambda x: torch.addcmul(x @ x, x, x),
    "einsum": lambda x: torch.einsum("ij,jk", x, x),
    "double": lambda x: x.double() @ x.double(),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3),
    "ours": lambda x: flbench.ops.linear_cross_entropy(x, x, x.argmax(0), variant="optimized"),
}


@pytest.mark.usefixtures("may_decline")
@pytest.mark.parametrize("routes", ["stock", "optimized"])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", CAST)
def test_autocast_is_the_on_backing(name, dtype, routes):
    x = torch.randn(8, 8)

    def on(device):
        with torch.autocast(device, dtype), flbench.route(routes):
            return CAST[name](x.to(device)).cpu()

    close = {} if routes == "stock" else {"rtol": 0.02, "atol": 0.02}
    torch.testing.assert_close(on("flagos"), on(BACKING), **close)


def test_autocast_can_be_turned_off_and_leaves_other_devices_alone():
    x = torch.ones(2, 2, device="flagos")
    with torch.autocast("flagos", enabled=False):
        assert (x @ x).dtype == torch.float32
    with torch.autocast("flagos", torch.bfloat16):
        with torch.autocast("flagos", enabled=False):
            assert (x @ x).dtype == torch.float32
        assert (x @ x).dtype == torch.bfloat16
        assert (x.cpu() @ x.cpu()).dtype == torch.float32


@pytest.mark.gpu
def test_autocast_refuses_what_the_backing_does():
    x = torch.full((2,), 0.5, device="flagos")
    with torch.autocast("flagos"), pytest.raises(RuntimeError, match="unsafe to autocast"):
        F.binary_cross_entropy(x, x)


@pytest.mark.usefixtures("may_decline")
@pytest.mark.parametrize("fused", [False, True])
def test_grad_scaler_skips_overflows_and_then_learns(fused):
    net, (x, labels) = network().to("flagos"), batch("flagos")
    optimizer = torch.optim.AdamW(net.parameters(), lr=0.01, fused=fused)
    scaler = torch.amp.GradScaler("flagos", init_scale=2.0**24)
    losses = []
    for _ in range(30):
        optimizer.zero_grad()
        with torch.autocast("flagos", torch.float16):
            loss = F.cross_entropy(net(x), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    assert losses[0] == losses[1]
    assert losses[-1] < losses[0] / 3
    assert scaler.get_scale() < 2.0**24


@pytest.mark.parametrize("routes", ["baseline", "optimized"])
def test_double_backward(routes):
    net = network()

    def on(device):
        moved, (x, labels) = copy.deepcopy(net).to(device), batch(device)
        names = [name for name, _ in moved.named_parameters()]

        def loss(*weights):
            logits = torch.func.functional_call(moved, dict(zip(names, weights, strict=True)), x)
            return F.cross_entropy(logits.softmax(1), labels)

        return [y.cpu() for y in results_and_gradients(loss, list(moved.parameters()), order=2)]

    with flbench.route(routes):
        torch.testing.assert_close(on("flagos"), on("cpu"), atol=1e-5, rtol=1e-3)


@pytest.mark.usefixtures("may_decline")
def test_function_transforms():
    net = network()

    def on(device):
        moved, (x, labels) = copy.deepcopy(net).to(device), batch(device)
        loss = lambda row, label: F.cross_entropy(moved(row), label)  # noqa: E731
        each = torch.func.vmap(torch.func.grad(loss))(x, labels)
        return each.cpu(), torch.func.hessian(loss)(x[0], labels[0]).cpu()

    torch.testing.assert_close(on("flagos"), on("cpu"), atol=1e-5, rtol=1e-3)


@pytest.mark.usefixtures("may_decline")
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_replays_dropout_and_autocast(reentrant):
    net = nn.Sequential(nn.Dropout(), network()).to("flagos")

    def gradient(call):
        x = batch("flagos")[0].requires_grad_()
        torch.manual_seed(0)
        with torch.autocast("flagos", torch.bfloat16):
            y = call(x)
        y.sum().backward()
        return x.grad

    assert torch.equal(
        gradient(net), gradient(lambda x: checkpoint(net, x, use_reentrant=reentrant))
    )


def test_threads_share_tensors():
    net, (x, labels) = network().to("flagos"), batch("flagos")
    gradient = lambda _: torch.autograd.grad(F.cross_entropy(net(x), labels), net[0].weight)  # noqa: E731
    expected = gradient(0)
    with ThreadPoolExecutor(4) as threads:
        for found in threads.map(gradient, range(200)):
            torch.testing.assert_close(found, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("fused", [False, True])
def test_a_whole_step_in_a_cuda_graph(fused):
    def trainer():
        torch.manual_seed(0)
        net, data = network().to("flagos"), batch("flagos")
        optimizer = torch.optim.AdamW(net.parameters(), lr=0.01, capturable=True, fused=fused)
        return lambda: step(net, optimizer, *data)

    eager, captured, side = trainer(), trainer(), torch.flagos.Stream()
    expected = [eager().item() for _ in range(6)]
    with torch.flagos.stream(side):
        found = [captured().item()]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.flagos.is_current_stream_capturing()
        loss = captured()
    found += [graph.replay() or loss.item() for _ in range(5)]
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("activities", [None, [ProfilerActivity.CPU, ProfilerActivity.PrivateUse1]])
def test_profiler_shows_kernels(activities):
    x = torch.randn(256, 256, device="flagos", requires_grad=True)
    with profile(activities=activities, profile_memory=True, record_shapes=True) as recorded:
        (x @ x).softmax(1).sum().backward()
        torch.flagos.synchronize()
    events = {event.key: event for event in recorded.key_averages()}
    assert events["aten::mm"].count == 3
    assert {"flbench::softmax[optimized]", "flbench::softmax_backward[optimized]"} <= set(events)
    assert "flbench::softmax" in recorded.key_averages().table()
    if BACKING != "cpu":
        assert any("resident_rows" in name for name in events)
        assert events["aten::mm"].device_time_total > 0


def test_memory_is_flat_over_10000_steps():
    net, data = network().to("flagos"), batch("flagos")
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)

    def memory_after(steps):
        for _ in range(steps):
            step(net, optimizer, *data)
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return torch.flagos.memory_allocated(), resident

    (allocated, resident), (allocated_later, resident_later) = (
        memory_after(500),
        memory_after(10000),
    )
    print(f"allocated {allocated} -> {allocated_later}, resident {resident} -> {resident_later}")
    assert allocated_later == allocated
    assert resident_later - resident < 1 << 20  # one leaked tensor a step would be more

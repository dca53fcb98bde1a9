# SPDX-License-Identifier: Apache-2.0
"""torch.flagos and torch.accelerator."""

import time

import pytest
import torch

import flbench.flagos

BACKING = flbench.flagos.PLATFORM
MIB = 1 << 20


def test_it_is_the_accelerator():
    assert torch.accelerator.is_available()
    assert torch.accelerator.current_accelerator().type == "flagos"
    assert torch.accelerator.device_count() == torch.flagos.device_count() >= 1
    assert torch.get_device_module("flagos") is torch.get_device_module() is torch.flagos
    assert torch.ones(1).to(0).device == torch.device("flagos:0")
    torch.accelerator.synchronize()


def test_every_device_is_addressed_by_index():
    for index in range(torch.flagos.device_count()):
        there = torch.ones(3, device=f"flagos:{index}", requires_grad=True)
        there.softmax(0).to("flagos:0")[0].backward()
        assert there.grad.device.index == index
        with torch.flagos.device(index):
            assert torch.empty(1, device="flagos").device.index == index
            assert torch.accelerator.current_device_index() == index
    with pytest.raises(RuntimeError):
        torch.ones(1, device=f"flagos:{torch.flagos.device_count()}")


def test_properties():
    properties = torch.flagos.get_device_properties("flagos:0")
    assert properties.name == torch.flagos.get_device_name() != ""
    assert properties.multi_processor_count > 0
    free, total = torch.flagos.mem_get_info()
    assert 0 < free <= total == pytest.approx(properties.total_memory, rel=0.01)
    with pytest.raises(ValueError, match="not a flagos device"):
        torch.flagos.get_device_properties("cpu")


def test_memory_statistics():
    torch.flagos.reset_peak_memory_stats()
    before = torch.flagos.memory_allocated()
    x = torch.empty(4 * MIB, dtype=torch.uint8, device="flagos")
    view = x[1:]
    assert (
        torch.flagos.memory_allocated() == torch.accelerator.memory_allocated() == before + 4 * MIB
    )
    x.resize_(8 * MIB)
    assert torch.flagos.memory_allocated() == before + 8 * MIB <= torch.flagos.memory_reserved()
    x.untyped_storage().resize_(0)
    assert torch.flagos.memory_allocated() == before
    del x, view
    torch.flagos.empty_cache()
    assert torch.flagos.memory_stats()["allocated_bytes.all.current"] == before
    assert torch.flagos.max_memory_allocated() >= before + 8 * MIB
    torch.flagos.reset_peak_memory_stats()
    assert torch.flagos.max_memory_allocated() == before


def test_streams_and_events():
    main, side = torch.flagos.current_stream(), torch.flagos.Stream(priority=-1)
    assert main == torch.flagos.default_stream() == torch.accelerator.current_stream()
    x = torch.ones(1000, 1000, device="flagos", requires_grad=True)
    side.wait_stream(main)
    with torch.flagos.stream(side), torch.flagos.stream(None):
        assert torch.flagos.current_stream() == side
        y = (x @ x).softmax(0)
        x.record_stream(side)
        done = side.record_event(torch.flagos.Event())
    assert torch.flagos.current_stream() == main
    done.wait()
    y.sum().backward()
    assert y.sum().item() == pytest.approx(1000, rel=1e-4)
    side.synchronize()
    assert done.query()
    assert side.query()


def test_events_tell_the_time():
    start, stop = (torch.flagos.Event(enable_timing=True) for _ in range(2))
    assert isinstance(start, torch.flagos.Event)
    start.record()
    start.synchronize()
    time.sleep(0.02)
    stop.record()
    stop.synchronize()
    assert start.elapsed_time(stop) >= 19


@pytest.mark.gpu
def test_a_stream_is_the_on_backing():
    side = torch.flagos.Stream()
    with side:
        assert torch.cuda.current_stream() == side.as_host() != torch.cuda.default_stream()
        assert side.native_handle == side.as_host().cuda_stream


DRAWS = {
    "randn": lambda device, **g: torch.randn(1000, device=device, **g),
    "randperm": lambda device, **g: torch.randperm(100, device=device, **g),
    "uniform_": lambda device, **g: torch.empty(50, device=device).uniform_(**g),
    "multinomial": lambda device, **g: torch.ones(99, device=device).multinomial(9, **g),
}


@pytest.mark.parametrize("name", DRAWS)
def test_seeded_results_are_the_on_backing(name):
    def draws(device):
        torch.manual_seed(3)
        generator = torch.Generator(device).manual_seed(4)
        assert generator.device.type == device
        twin = generator.clone_state()
        state = generator.get_state()
        made = [DRAWS[name](device), DRAWS[name](device, generator=generator)]
        made += [DRAWS[name](device, generator=g) for g in (twin, generator.set_state(state))]
        made.append(torch.dropout(torch.ones(99, device=device), 0.5, True))
        return [tensor.cpu() for tensor in made]

    torch.testing.assert_close(draws("flagos"), draws(BACKING), rtol=0, atol=0)


def test_seeds_and_forked_state():
    torch.flagos.manual_seed_all(7)
    assert torch.flagos.initial_seed() == 7
    with torch.random.fork_rng(device_type="flagos"):
        inside = torch.rand(4, device="flagos")
    states = torch.flagos.get_rng_state_all()
    assert torch.equal(torch.rand(4, device="flagos"), inside)
    torch.flagos.seed()
    assert torch.flagos.initial_seed() != 7
    torch.flagos.set_rng_state_all(states)
    assert torch.equal(torch.rand(4, device="flagos"), inside)


def test_routing_report(may_decline):
    assert "No operator" in str(flbench.routing_report())
    x = torch.ones(2, 3, device="flagos")
    for tensor in (x, x, x.double()):
        tensor.softmax(0)
    report = flbench.routing_report()
    assert {(row.variant, row.calls, bool(row.declined)) for row in report[:3]} == {
        ("optimized", 2, False),
        ("optimized", 1, True),
        ("stock", 1, False),
    }
    assert sorted(map(str, report)) == sorted(map(str, flbench.kernel_counts()))
    lines = str(report).splitlines()
    assert lines[0].split() == ["operator", "platform", "variant", "calls", "kernel"]
    assert lines[1].split()[:4] == ["softmax", BACKING, "optimized", "2"]
    assert "declined: " in lines[2]

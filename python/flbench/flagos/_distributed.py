# SPDX-License-Identifier: Apache-2.0
"""Lets torch.distributed's process groups serve flagos with their backend for the backing device.

The collectives themselves are forwarded in C++. PyTorch has no hook for the making of a group, so
the one function that makes them all is wrapped.
"""

import functools
import inspect
from typing import Any

import torch
import torch.distributed as dist

from flbench.flagos._devices import ON_GPU, PLATFORM, backing_of

BACKING_BACKEND = "nccl" if ON_GPU else "gloo"


def _for_backing(backend: str) -> str:
    """A `backend` argument with the device's name replaced by the backing device's."""
    if backend in ("flagos", dist.Backend.UNDEFINED):
        return BACKING_BACKEND
    if "flagos:" not in backend:
        return backend
    by_device = dict(pair.partition(":")[::2] for pair in backend.split(","))
    by_device[PLATFORM] = by_device.pop("flagos").replace("flagos", BACKING_BACKEND)
    return ",".join(f"{device}:{name}" for device, name in by_device.items())


def _serve_flagos(group: dist.ProcessGroup) -> None:
    backing = torch.device(PLATFORM)
    if backing in group._device_types:
        backend = group._get_backend(backing)
        kind = dist.Backend.backend_type_map.get(backend.name(), group.BackendType.CUSTOM)
        group._register_backend(torch.device("flagos"), kind, backend)


def install() -> None:
    if not dist.is_available():
        return
    c10d = dist.distributed_c10d
    make_group = c10d._new_process_group_helper

    @functools.wraps(make_group)
    def make_group_for_flagos(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(make_group).bind(*args, **kwargs).arguments
        given["backend"] = dist.Backend(_for_backing(str(given["backend"])))
        if (device := given.get("device_id")) is not None and device.type == "flagos":
            given["device_id"] = backing_of(device) if ON_GPU else None
        group, store = make_group(**given)
        if isinstance(group, dist.ProcessGroup):
            _serve_flagos(group)
        return group, store

    c10d._new_process_group_helper = make_group_for_flagos
    dist.Backend.default_device_backend_map["flagos"] = BACKING_BACKEND

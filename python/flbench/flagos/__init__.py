# SPDX-License-Identifier: Apache-2.0
"""Registers the flagos device. This module is also `torch.flagos`.

Import it before any backward pass. From then on, backward works on flagos and cpu tensors, and no
longer on plain cuda ones: PyTorch allows a process one accelerator.
"""

import atexit
import sys

import torch
from torch.utils import backend_registration

from flbench import _native
from flbench.flagos import _compile, _distributed, _flex_attention
from flbench.flagos._devices import (
    PLATFORM,
    Device,
    current_device,
    device,
    device_count,
    get_amp_supported_dtype,
    get_device_name,
    get_device_properties,
    init,
    is_available,
    is_bf16_supported,
    is_initialized,
    set_device,
    synchronize,
)
from flbench.flagos._devices import _is_in_bad_fork as _is_in_bad_fork
from flbench.flagos._memory import (
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
)
from flbench.flagos._random import (
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from flbench.flagos._streams import (
    Event,
    Stream,
    current_stream,
    default_stream,
    is_current_stream_capturing,
    set_stream,
    stream,
)
from flbench.flagos._views import as_flagos, as_host
from flbench.ops import _autocast

__all__ = [
    "PLATFORM",
    "Device",
    "Event",
    "Stream",
    "as_flagos",
    "as_host",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_amp_supported_dtype",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "init",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_accumulated_memory_stats",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "stream",
    "synchronize",
]

# PyTorch looks for these, and for _is_in_bad_fork, by name.
_lazy_init = init
_initialized = True  # or else torch.utils.checkpoint would not replay dropout

backend_registration.rename_privateuse1_backend("flagos")
torch._register_device_module("flagos", sys.modules[__name__])
backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
_autocast.WIDENED["flagos"] = _autocast.widened_by("AutocastPrivateUse1")
_compile.install()
_distributed.install()
_flex_attention.install()
if PLATFORM == "cpu":
    # Autograd's thread frees Python objects just after a backward returns. If the interpreter is
    # finalizing by then, as on a busy CPU, the process aborts.
    atexit.register(_native.call, "drain_autograd")

// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <memory>

#include "harness/testbed/driver_hooks.h"
#include "harness/testbed/tracer.h"

namespace flbench::harness {

/// Whether PyTorch has loaded a CUPTI whose records the harness can read.
bool has_cupti();

/// A process has one at a time, and `hooks` must outlive it. Null if CUPTI is missing or refuses.
std::unique_ptr<Tracer> make_cupti_tracer(const DriverHooks& hooks);

}  // namespace flbench::harness

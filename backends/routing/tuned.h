// SPDX-License-Identifier: Apache-2.0
// What the tuning tables say for this process's devices. They are read once, at the first call that
// is routed to `auto`; the user's entries outrank the shipped ones. Nothing here fails: what cannot
// be used is left out, with one warning.
#pragma once

#include <c10/core/Device.h>

#include <map>

#include "backends/platforms/tuning_table.h"

namespace flbench::routing {

using Winners = std::map<TuningKey, std::string>;

/// Every variant in it has a kernel for the device.
const Winners& winners_on(c10::Device backing);

}  // namespace flbench::routing

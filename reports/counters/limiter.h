// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "reports/run/run.h"

namespace flbench::ncu {

/// A sentence on a call's bottleneck, from its counters and its declared work. The rules are
/// tried in order, so a cause comes before the symptoms that it brings about.
std::string limiter(const metrics::Metrics& metrics);

/// ncu's name for a stall, in plain words where it needs them.
std::string plain_stall(const std::string& reason);

}  // namespace flbench::ncu

// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/lab.h"

namespace flbench::harness {

/// Warms a variant up, then calls it once inside protocol::PROFILED_RANGE, with cold caches and
/// nothing else in that range. Throws std::runtime_error unless that call is right.
void profile(Lab& lab, const Case& of, const std::string& name);

}  // namespace flbench::harness

// SPDX-License-Identifier: Apache-2.0
// Answers to "what is there?" and "what would this selection run?", in the protocol's JSON.
#pragma once

#include "harness/lab.h"
#include "harness/registry.h"

namespace flbench::harness {

Json list_benchmarks(const Lab& lab);

/// Throws std::invalid_argument if there are too many, before any is made. Each counts `times`.
void check_combinations(const ParamLists& lists, size_t times);

/// Throws std::invalid_argument for a name that does not exist, or a case too large for the device.
Json plan_cases(const Lab& lab, const protocol::Selection& selection);

}  // namespace flbench::harness

// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/registry.h"
#include "harness/timing/ceilings.h"

namespace flbench::harness {

/// One round of one case: verifies the variants and, unless the case has no timer, times them. A
/// `thorough` round also makes every trial, records the launches and measures the ceilings. Throws
/// DeviceLost, and std::invalid_argument for a timer that the device lacks.
Run measure(Lab& lab, Ceilings& ceilings, const Case& of, const std::vector<std::string>& names,
            bool thorough);
/// The same from a suite that need not be registered.
Run measure(Lab& lab, Ceilings& ceilings, const Suite& from, const Case& of, const Words& names,
            bool thorough);

}  // namespace flbench::harness

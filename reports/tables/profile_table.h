// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "reports/run/run.h"

namespace flbench {

/// A field of a profiled result: the sentence from ncu::limiter().
inline constexpr const char* LIMITER = "limiter";

/// The counters of the results that have that field, side by side, and then their sentences.
std::string profile_report(const Run& run);

}  // namespace flbench

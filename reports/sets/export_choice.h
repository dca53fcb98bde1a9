// SPDX-License-Identifier: Apache-2.0
// Chooses the part of a run that an export holds, since the sets' formats know only one timer.
#pragma once

#include "reports/sets/grades.h"

namespace flbench::sets {

/// For each device, the problems of these formats under its first timer that gives times.
/// Throws std::invalid_argument, which starts with `what`, if there are none.
std::vector<GradedSet> sets_to_export(const Run& run, const std::set<std::string_view>& formats,
                                      std::string_view what);

/// Moves a timer's results to the front, so that the exports take it. Throws
/// std::invalid_argument if the run has none.
void prefer_timer(Run& run, const std::string& timer);

/// Drops KernelBench's problems of other levels, and gives this level to those that have none.
void keep_level(Run& run, int64_t level);

}  // namespace flbench::sets

// SPDX-License-Identifier: Apache-2.0
// The part of a comparison that judges times.
#pragma once

#include "reports/comparison/comparison.h"

namespace flbench {

/// Gives each case that is ok in both runs its verdict on time, and the comparison its geometric
/// mean and the slowdown that is ruled out.
void judge_times(Comparison& comparison, const Run& baseline, const Run& candidate,
                 const CompareOptions& options);

/// What keeps those verdicts from showing that nothing got slower.
std::vector<std::string> inconclusive_causes(const Comparison& comparison);

}  // namespace flbench

// SPDX-License-Identifier: Apache-2.0
// A shared machine has slow spells that last for minutes, and that slow some kernels more than
// others. They move a case's fastest samples far less than its medians, while slower code moves
// both. So the fastest samples decide what the test on the medians leaves open.
#pragma once

#include "reports/comparison.h"

namespace flbench {

/// A slowdown of this size is never a pass, however noisy the rounds.
inline constexpr double GROSS_RATIO = 2;

/// Makes a suspect of an inconclusive case that is far past the threshold, and takes back the
/// verdict on a noisy case that is slower in its medians alone. The two lists are in step.
void judge_fast_samples(std::span<CaseChange* const> cases,
                        std::span<const metrics::TimingPair> pairs, bool has_same_torch);

}  // namespace flbench

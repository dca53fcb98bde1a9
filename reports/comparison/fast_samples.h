// SPDX-License-Identifier: Apache-2.0
// A shared machine has slow periods that last for minutes, and that slow some kernels more than
// others. They move a case's fastest samples far less than its medians, while slower code moves
// both. So the fastest samples decide what the test on the medians cannot.
#pragma once

#include "reports/comparison/comparison.h"

namespace flbench {

/// A slowdown of this size is never a pass, however noisy the rounds.
inline constexpr double GROSS_RATIO = 2;

/// Marks an inconclusive case that is far past the threshold as suspect, and withdraws the
/// verdict on a noisy case that is slower in its medians alone. The two spans are parallel.
void judge_fast_samples(std::span<CaseChange* const> cases,
                        std::span<const metrics::TimingPair> pairs, bool has_same_torch);

}  // namespace flbench

// SPDX-License-Identifier: Apache-2.0
// Finds each baseline result's counterpart in the candidate.
#pragma once

#include "reports/run/run.h"

namespace flbench {

/// Either side is null for a result that only the other run has.
struct ResultPair {
  const Result* before;
  const Result* after;
  std::string suffix;  ///< Tells apart results of one identity: " on DEVICE", " #2".

  const Result& either() const { return before != nullptr ? *before : *after; }
  std::string name() const;
};

/// Pairs by benchmark, variant, timer and params. Where a run has that identity on several devices
/// the device counts too; any that are still alike pair in order, so that none is dropped.
std::vector<ResultPair> pair_results(const Run& baseline, const Run& candidate);

}  // namespace flbench

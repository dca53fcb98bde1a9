// SPDX-License-Identifier: Apache-2.0
// What `flbench compare-runs` prints.
#pragma once

#include <cstdint>

#include "reports/comparison/comparison.h"

namespace flbench {

struct ComparisonView {
  size_t top = SIZE_MAX;     ///< Cases to show, worst first. Counts and the verdict cover all.
  bool all_metrics = false;  ///< In text and Markdown, also the metrics that did not move.
};

std::string comparison_text(const Comparison& comparison, const ComparisonView& view);
std::string comparison_markdown(const Comparison& comparison, const ComparisonView& view);
std::string comparison_json(const Comparison& comparison, const ComparisonView& view);

/// The number of cases with each outcome.
std::map<Outcome, size_t> count_outcomes(const Comparison& comparison);

}  // namespace flbench

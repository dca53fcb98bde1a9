// SPDX-License-Identifier: Apache-2.0
// What the commands that give a verdict share: its rules, and how it is shown.
#pragma once

#include "cli/commands.h"
#include "reports/comparison/comparison_output.h"

namespace flbench::cli {

struct JudgingOptions {
  std::vector<std::string> thresholds;
  std::optional<std::string> noise_floor;
  std::string format = "text";
  CompareOptions rules;
  ComparisonView view;
};

void add_threshold_option(CLI::App& parser, JudgingOptions& options);
/// That, and all the others.
void add_judging_options(CLI::App& parser, JudgingOptions& options);

/// Throws std::invalid_argument.
CompareOptions rules_of(const JudgingOptions& options);

/// Prints the comparison, and returns its exit status.
int print_verdict(const Run& baseline, const Run& candidate, const JudgingOptions& options);

}  // namespace flbench::cli

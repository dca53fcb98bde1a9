// SPDX-License-Identifier: Apache-2.0
// Gathers a run's results into problems and solutions, and gives each solution one verdict.
#pragma once

#include "reports/sets/problem_fields.h"

namespace flbench::sets {

/// A solution on one of its problem's cases.
struct Evaluation {
  const Result* result;
  const Result* stock;  ///< May be null.
};

struct Solution {
  std::string name;
  std::vector<Evaluation> cases;
  /// The first result that fails, or else the first that was skipped. Null if all are ok.
  const Result* fault = nullptr;
  /// Whether it has a result for each of the problem's cases.
  bool has_every_case = false;
  /// The geometric mean over the cases, if it is correct and has a speedup on each.
  std::optional<double> speedup;
  /// Whether the set's own tolerance accepts every case; nothing if that is unknown.
  std::optional<bool> passes_set;

  bool is_correct() const { return fault == nullptr && has_every_case; }
  bool is_rejected() const { return fault != nullptr && is_failure(fault->status); }
  /// A status, or "unfinished" if it is ok so far and lacks cases.
  std::string_view verdict() const;
};

struct Problem {
  std::string name;
  const Result* any = nullptr;  ///< One of its results. Null if the run did not reach it.
  size_t case_count = 0;
  std::vector<const Result*> stock;
  std::vector<Solution> solutions;
};

/// All the problems of one device, under one timer.
struct GradedSet {
  std::string device;
  std::string timer;
  std::vector<Problem> problems;
};

/// In the run's order; empty if it has no problems. The sets point into `run`. A result that is
/// wrong or invalid stands under every timer of its device.
std::vector<GradedSet> grade(const Run& run);

/// Needs at least one value.
double geometric_mean(metrics::Values values);

}  // namespace flbench::sets

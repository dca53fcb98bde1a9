// SPDX-License-Identifier: Apache-2.0
// The figures of a graded set, which the terminal's summary and the report page both show.
#pragma once

#include <array>

#include "reports/sets/grades.h"

namespace flbench::sets {

/// The values of p at which KernelBench reports fast_p.
inline constexpr std::array<double, 6> THRESHOLDS = {0, 0.5, 0.8, 1, 1.5, 2};

/// The share of the problems that are solved correctly with a speedup above p, from 0 to 1.
struct FastP {
  double p;
  double mean;  ///< With one of each problem's solutions, drawn at random.
  double best;  ///< With the best of each problem's solutions.
};

struct VerdictCount {
  std::string verdict;
  std::string cause;  ///< May be empty.
  size_t solutions;
};

struct Score {
  size_t solutions = 0;
  size_t correct = 0;
  size_t most_solutions = 0;           ///< Of one problem.
  std::vector<VerdictCount> verdicts;  ///< Ok comes first, and then the most frequent.
  size_t judged_by_set = 0;            ///< Solutions with both our verdict and the set's.
  size_t only_set_passes = 0;
  size_t only_set_rejects = 0;
  /// At 0, and at each speedup in ascending order. It is constant from each point to the next.
  /// The first point alone counts correct solutions that have no speedup.
  std::vector<FastP> curve;
  /// At THRESHOLDS, or at 0 alone if the run was not timed.
  std::vector<FastP> fast_p;
  std::vector<std::string> caveats;  ///< Sentences that say what the figures leave out.
};

Score score(const Run& run, const GradedSet& set);

/// The reasons to read a solution before trusting or discarding it.
std::vector<std::string> suspicions(const Solution& solution);

}  // namespace flbench::sets

// SPDX-License-Identifier: Apache-2.0
// Which cases get rounds beyond the usual ones, and for how long.
#pragma once

#include <chrono>
#include <set>

#include "runner/sweep/sweep_options.h"

namespace flbench::runner {

/// Extra rounds never take a case past this many.
inline constexpr size_t MAX_ROUNDS = 24;
/// More rounds tell more than longer ones, so an extra round has this share of the usual budget.
inline constexpr double EXTRA_ROUND_BUDGET = 0.125;

/// Make it before the usual rounds, and start() it after them.
class ExtraTime {
 public:
  explicit ExtraTime(const SweepOptions& options) : options_(options) {}

  void start();
  bool is_left() const { return Clock::now() < end_; }

 private:
  using Clock = std::chrono::steady_clock;

  const SweepOptions& options_;
  Clock::time_point began_ = Clock::now();
  Clock::time_point end_ = began_;
};

/// The cases with a result that is disturbed, or whose rounds disagree too much for its time to be
/// compared with another run's.
std::set<Case> noisy_cases(const Run& run);

}  // namespace flbench::runner

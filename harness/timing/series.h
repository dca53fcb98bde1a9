// SPDX-License-Identifier: Apache-2.0
// The timed calls of one contender in one round. Each gets new inputs, and each is checked.
#pragma once

#include "harness/contender.h"
#include "harness/timing/timer.h"

namespace flbench::harness {

/// What other programs did while a case was sampled.
struct Neighbours {
  bool share_cpus = false;
  bool share_gpu = false;
};

class Series {
 public:
  Series(const Lab& lab, Contender& contender, TimerKind kind)
      : lab_(lab), contender_(contender), timer_(kind, lab.testbed()) {}

  void warm_up();
  /// The time of a new sample, or nothing if that was disturbed or the contender is out.
  std::optional<double> take(Extent extent);
  void keep(double us);

  /// Whether it is still in, and has budget left or too few samples.
  bool may_go_on() const;
  bool is_tight() const;
  /// Judges the series as a whole, and hands the samples to the result.
  void finish(const Neighbours& neighbours);

 private:
  std::optional<Reading> checked_sample(const Inputs& inputs, Extent extent);
  bool has_budget() const;
  bool has_enough_undisturbed() const;
  void settle_disturbance(const Neighbours& neighbours);
  /// Puts out a kernel whose work goes on after the clock has stopped.
  void check_coverage();

  const Lab& lab_;
  Contender& contender_;
  Timer timer_;
  std::vector<double> samples_us_;
  std::vector<Reading> readings_;
  double spent_us_ = 0;
  double retaking_us_ = 0;  ///< The part of that which is past the budget.
};

}  // namespace flbench::harness

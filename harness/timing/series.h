// SPDX-License-Identifier: Apache-2.0
// The timed calls of one variant in one round. Each gets new inputs, and each is checked.
#pragma once

#include "harness/timing/timer.h"
#include "harness/variant.h"

namespace flbench::harness {

/// What other programs did while a case was sampled.
struct Neighbours {
  bool share_cpus = false;
  bool share_gpu = false;
};

/// As Variant::attempt(), but a call that turns out to be Untimeable is skipped.
void attempt_timing(Variant& variant, const char* phase, const std::function<void()>& step);

class Series {
 public:
  Series(const Lab& lab, Variant& variant, TimerKind kind, const Instruments& instruments)
      : lab_(lab), variant_(variant), timer_(kind, lab.testbed(), &instruments) {}

  void warm_up();
  /// The time of a new sample, or nothing if that was disturbed or the variant is out. It has
  /// the next shuffle and a spot check, unless it is given inputs.
  std::optional<double> take(const std::optional<Inputs>& checked_in_full = std::nullopt);
  void keep(double us);

  /// Whether it is still in, and has budget left or too few samples.
  bool may_go_on() const;
  bool is_tight() const;
  /// Judges the series as a whole, and hands the samples to the result.
  void finish(const Neighbours& neighbours);

 private:
  std::optional<Reading> checked_sample(const Inputs& inputs, Extent extent);
  void judge_failure(const Inputs& inputs, const Validation& validation);
  bool has_budget() const;
  bool has_enough_undisturbed() const;
  void settle_disturbance(const Neighbours& neighbours);
  /// Puts out a kernel whose work goes on after the clock has stopped.
  void check_coverage();

  const Lab& lab_;
  Variant& variant_;
  Timer timer_;
  std::vector<double> samples_us_;
  std::vector<Reading> readings_;
  double spent_us_ = 0;
  double retaking_us_ = 0;  ///< The part of that which is past the budget.
};

}  // namespace flbench::harness

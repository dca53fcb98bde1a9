// SPDX-License-Identifier: Apache-2.0
// The three ways to take one sample. docs/measuring.md says when to use which.
#pragma once

#include "harness/benchmark.h"
#include "harness/testbed/testbed.h"

namespace flbench::harness {

enum class TimerKind { Cold, Hot, Wall };

/// Throws std::invalid_argument.
TimerKind parse_timer(const std::string& name);

/// It adapts to one benchmark.
class Timer {
 public:
  Timer(TimerKind kind, Testbed& testbed) : kind_(kind), testbed_(testbed) {}

  /// Prepares, and times one call. `then` runs right after it, outside the timing.
  Reading sample(
      Benchmark& benchmark, const Inputs& inputs, const std::function<void()>& then = [] {});
  /// Sets how many calls a hot sample averages over, given the time of one.
  void calibrate(double call_us);
  /// How often a sample calls run().
  int calls() const { return kind_ == TimerKind::Hot ? repeats_ + 1 : 1; }

 private:
  TimerKind kind_;
  Testbed& testbed_;
  int repeats_ = 1;
  /// What the host took last time to queue the whole sample, and its timed part.
  double queueing_us_ = 0;
  double launch_us_ = 0;
};

}  // namespace flbench::harness

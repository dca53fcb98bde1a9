// SPDX-License-Identifier: Apache-2.0
// The five ways to take one sample. docs/measuring.md says when to use which.
#pragma once

#include "harness/benchmark.h"
#include "harness/testbed/testbed.h"

namespace flbench::harness {

enum class TimerKind { Cold, Hot, Wall, Kernel, Graph };

/// Throws std::invalid_argument.
TimerKind parse_timer(const std::string& name);

/// Throws std::invalid_argument, which names `user` and ends in `advice`, unless it can trace.
void require_cupti(const Testbed& testbed, const std::string& user, const std::string& advice);

/// Throws std::invalid_argument if the timer is unknown, or this testbed lacks it. NO_TIMER passes.
void check_timer(const Testbed& testbed, const std::string& name);

/// Whether it times one call on the device, after a cache flush.
inline bool is_cold(TimerKind kind) {
  return kind != TimerKind::Hot && kind != TimerKind::Wall;
}

/// What the timers of a case's variants share.
struct Instruments {
  std::unique_ptr<Tracer> tracer;         ///< For the kernel timer.
  std::unique_ptr<GraphRecorder> graphs;  ///< For the graph timer.
};

/// It adapts to one benchmark.
class Timer {
 public:
  Timer(TimerKind kind, Testbed& testbed, const Instruments* instruments = nullptr)
      : kind_(kind), testbed_(testbed), instruments_(instruments) {}

  TimerKind kind() const { return kind_; }

  /// Prepares, and times one call. `then` runs right after it, outside the timing. Throws
  /// Untimeable.
  Reading sample(
      Benchmark& benchmark, const Inputs& inputs, const std::function<void()>& then = [] {});
  /// Sets how many calls a hot sample averages over, given the time of one.
  void calibrate(double call_us);
  /// How often a sample calls run().
  int calls() const { return kind_ == TimerKind::Hot ? repeats_ + 1 : 1; }

 private:
  Reading queued_sample(Benchmark& benchmark, const Inputs& inputs,
                        const std::function<void()>& then);

  TimerKind kind_;
  Testbed& testbed_;
  const Instruments* instruments_;
  int repeats_ = 1;
  /// What the host took last time to queue the whole sample, and its timed part.
  double queueing_us_ = 0;
  double launch_us_ = 0;
};

}  // namespace flbench::harness

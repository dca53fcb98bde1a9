// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "backends/platforms/machine.h"
#include "harness/testbed/testbed.h"

namespace flbench::harness {

/// This process's CPU time against the wall time and the idle time, since it was made.
class LoadWatch {
 public:
  /// Whether other processes have used a notable share of the CPUs that this one may use, or it has
  /// run into a quota. If not, its threads can only have waited for each other.
  bool is_machine_shared() const;

 private:
  /// The CPU time of this process, and the idle time of its CPUs.
  static double own_or_idle_us();

  Stopwatch clock_;
  double start_us_ = own_or_idle_us();
  int64_t throttled_at_start_ = machine::throttled_periods();
};

}  // namespace flbench::harness

// SPDX-License-Identifier: Apache-2.0
// Records the kernels, memcpys and memsets of a call, on every stream and from every thread.
#pragma once

#include "metrics/launches.h"

namespace flbench::harness {

struct Trace {
  std::vector<metrics::Activity> activities;
  /// When the last of the work that was queued before the call ended.
  uint64_t earlier_work_end_ns = 0;
  bool is_complete = true;  ///< False if CUPTI lost a record or its timestamps.
};

class Tracer {
 public:
  /// Origins gives each activity its name and `is_own`, at the cost of a backtrace for each launch.
  enum class Detail { Times, Origins };

  virtual ~Tracer() = default;

  virtual void begin_call(Detail detail) = 0;
  /// From here on this thread's launches are the harness's. Other threads' are still the call's.
  virtual void end_call() = 0;
  /// Waits for the device.
  virtual Trace collect() = 0;
};

}  // namespace flbench::harness

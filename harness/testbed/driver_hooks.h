// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/testbed/cupti.h"

namespace flbench::harness {

/// Reports cudaMalloc and its kin to AllocationWatch while it is alive. It listens at the driver,
/// through CUPTI, since each library may have a CUDA runtime of its own.
class DriverHooks {
 public:
  DriverHooks();
  DriverHooks(const DriverHooks&) = delete;
  DriverHooks& operator=(const DriverHooks&) = delete;
  /// Detaches CUPTI, which would otherwise go on slowing every launch, and a graph's by half.
  ~DriverHooks();

  /// False if PyTorch has not loaded CUPTI, or a profiler has taken its one subscription.
  bool is_listening() const { return is_listening_; }

  using Observer = void (*)(const cupti::ApiCall& call);
  /// Also tells `observer` of every call of the driver and the runtime, until it is given null.
  /// Returns whether it will.
  bool observe(Observer observer) const;

 private:
  void* subscriber_ = nullptr;
  bool is_listening_;
};

}  // namespace flbench::harness

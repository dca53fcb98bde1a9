// SPDX-License-Identifier: Apache-2.0
#pragma once

namespace flbench::harness {

/// Reports cudaMalloc and its kin to AllocationWatch while it is alive. It listens at the driver,
/// through CUPTI, since each library may have a CUDA runtime of its own.
class DriverHooks {
 public:
  DriverHooks();
  DriverHooks(const DriverHooks&) = delete;
  DriverHooks& operator=(const DriverHooks&) = delete;
  ~DriverHooks();

  /// False if PyTorch has not loaded CUPTI, or a profiler has taken its one subscription.
  bool is_listening() const { return subscriber_ != nullptr; }

 private:
  void* subscriber_ = nullptr;
};

}  // namespace flbench::harness

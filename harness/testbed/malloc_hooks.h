// SPDX-License-Identifier: Apache-2.0
#pragma once

namespace flbench::harness {

/// Reports malloc, mmap and their kin to AllocationWatch, while it is installed. operator new and
/// NumPy are built on those.
class MallocHooks {
 public:
  MallocHooks() = default;
  MallocHooks(const MallocHooks&) = delete;
  MallocHooks& operator=(const MallocHooks&) = delete;
  ~MallocHooks() { remove(); }

  /// Puts the hooks into every library that is loaded by now.
  void install();
  void remove();

 private:
  unsigned long long objects_hooked_ = 0;
};

}  // namespace flbench::harness

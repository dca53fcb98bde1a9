// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>

namespace flbench::harness {

/// A NaN in f16 and bf16 and, twice over, in f32; and not one that arithmetic produces.
inline constexpr uint16_t POISON = 0x7FA5;

/// While one is alive, all that PyTorch allocates on the device is counted, and filled with POISON
/// so that recycled memory cannot pass for a result.
class AllocationWatch {
 public:
  AllocationWatch();
  AllocationWatch(const AllocationWatch&) = delete;
  AllocationWatch& operator=(const AllocationWatch&) = delete;
  ~AllocationWatch();

  /// The most that was held at once, of what was allocated under the latest watch.
  static size_t peak_bytes();

  /// For allocators, from any thread. Returns whether to poison the memory.
  static bool allocated(const void* data, size_t bytes);
  static void freed(const void* data);
};

}  // namespace flbench::harness

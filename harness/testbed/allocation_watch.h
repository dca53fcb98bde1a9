// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace flbench::harness {

/// A NaN in f16 and bf16 and, twice over, in f32; and not one that arithmetic produces.
inline constexpr uint16_t POISON = 0x7FA5;
/// The width of a guard band: poisoned memory beside a tensor, which no kernel may write to.
inline constexpr int64_t GUARD_BYTES = 4096;

/// While one is on, all that is allocated on the device is counted. What PyTorch's allocator
/// hands out is also filled with POISON, so that recycled memory cannot pass for a result.
class AllocationWatch {
 public:
  /// The most that was held at once, of what was allocated under a watch.
  struct Peak {
    size_t of_tensors = 0;  ///< From PyTorch's allocator.
    size_t total = 0;       ///< With the raw blocks.
  };

  AllocationWatch();
  AllocationWatch(const AllocationWatch&) = delete;
  AllocationWatch& operator=(const AllocationWatch&) = delete;
  ~AllocationWatch();

  /// Ends the counting. The guard bands are kept in sight for as long as the watch lives.
  void stop();
  /// Which band has been written to, as a reason; empty if none. The device has to be idle.
  std::string overrun();

  /// Of the latest watch, once it has stopped.
  static Peak peak();

  // The rest is for allocators, from any thread.

  struct Guarded {
    size_t bytes;  ///< Without the bands.
    bool has_band_before = false;
    /// Copies a band to host memory, or does nothing if it cannot now.
    std::function<void(void* target, const void* band, size_t bytes)> read;
  };

  static bool is_on();
  /// The block has poisoned bands, which are checked when it is freed at the latest.
  static void guard(const void* data, Guarded guarded);
  /// Returns whether to poison the memory.
  static bool allocated(const void* data, size_t bytes);
  static void freed(const void* data);

  /// A raw block comes straight from malloc, cudaMalloc or one of their kin.
  static void raw_allocated(const void* data, size_t bytes);
  static void raw_freed(const void* data);
  /// PyTorch's allocator took that raw block for itself, and reports what it makes of it.
  static void raw_claimed(const void* data);
};

}  // namespace flbench::harness

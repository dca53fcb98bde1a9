// SPDX-License-Identifier: Apache-2.0
// The L2 eviction policy for a kernel that streams through more than the cache holds.
//
// If its reads are marked evict_last, what it writes leaves the cache early, and in the order in
// which it was written. That is up to 3% faster on an H200. Smaller calls get no hint, since the
// next kernel may find their results still cached. Only Hopper's code has the hint.
#pragma once

#include "flbench/gpu_kernel.cuh"

namespace flbench::gpu {

inline bool streams_past_cache(const KernelCall& call, int64_t bytes_read) {
  return (call.device->capabilities & HAS_PTX_SUPPORT) != 0 &&
         bytes_read >= 2 * call.device->cache_bytes;
}

/// Starts a read from memory into L2, so that a later load finds it there.
__device__ inline void prefetch([[maybe_unused]] const void* global) {
#if FLBENCH_GPU_PTX
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
#endif
}

/// A whole block prefetches a range of bytes, whose ends are aligned to 16.
__device__ inline void prefetch_by_block(const void* first, int bytes) {
#if FLBENCH_GPU_HOPPER_PTX
  if (threadIdx.x == 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes));
#else
  for (int at = 64 * threadIdx.x; at < bytes; at += 64 * blockDim.x)
    prefetch(static_cast<const char*>(first) + at);
#endif
}

/// Reads as the hardware does by default.
struct NoHint {
  __device__ uint4 load(const uint4* source) const { return __ldg(source); }
};

#if FLBENCH_GPU_HOPPER_PTX

class CacheHint {
 public:
  __device__ explicit CacheHint(bool is_streaming) {
    uint64_t last;
    uint64_t normal;
    asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(last));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
    policy_ = is_streaming ? last : normal;
  }

  __device__ uint4 load(const uint4* source) const {
    uint4 words;
    asm volatile("ld.global.nc.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(source), "l"(policy_));
    return words;
  }

 private:
  uint64_t policy_;
};

#else

struct CacheHint : NoHint {
  __device__ explicit CacheHint(bool /*is_streaming*/) {}

#if !FLBENCH_GPU_PTX
  /// Pack::forget_origin() is what keeps a read-only load from being put off until after a barrier,
  /// and needs PTX. An ordinary load cannot be moved so.
  __device__ uint4 load(const uint4* source) const { return *source; }
#endif
};

#endif

}  // namespace flbench::gpu

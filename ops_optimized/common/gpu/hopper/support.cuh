// SPDX-License-Identifier: Apache-2.0
// Whether Hopper's instructions can be used, and wrappers of those that warp specialization needs.
#pragma once

#include "flbench/gpu_kernel.cuh"

/// wgmma exists for sm_90a alone. For any other target, a kernel that uses this folder is empty.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define FLBENCH_GPU_WGMMA 1
#else
#define FLBENCH_GPU_WGMMA 0
#endif

namespace flbench::gpu::hopper {

constexpr int LANES = 32;
constexpr int WARPGROUP = 4 * LANES;

/// Whether the card has TMA, clusters and wgmma, and this build has code for them.
bool is_usable(const KernelCall& call);

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// True for one lane of a converged warp, always the same one. Unlike a test of the lane's index,
/// it lets the compiler see that the warp stays converged.
__device__ inline bool elect_one() {
  uint32_t is_elected;
  asm volatile("{ .reg .pred own; elect.sync _|own, 0xffffffff; selp.u32 %0, 1, 0, own; }"
               : "=r"(is_elected));
  return is_elected != 0;
}

/// Returns a value that all lanes hold, through a shuffle that tells the compiler it is uniform.
__device__ inline int warp_uniform(int value) {
  return __shfl_sync(~0U, value, 0);
}

/// The same for a condition. A loop that ends on it can keep its counters in uniform registers.
__device__ inline bool warp_uniform(bool condition) {
  return __any_sync(~0U, condition);
}

/// Register reallocation: a producer warpgroup gives up registers, and the consumers take them.
template <int COUNT>
__device__ void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT>
__device__ void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

/// Named barriers, numbered from 1, synchronize some of a block's warps. One completes when
/// `threads` have reached it, by either call.
__device__ inline void named_barrier_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
/// For warps that wait at different places in the code, which bar.sync does not allow.
__device__ inline void unaligned_barrier_sync(int barrier, int threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
__device__ inline void named_barrier_arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

}  // namespace flbench::gpu::hopper

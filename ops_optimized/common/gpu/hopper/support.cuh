// SPDX-License-Identifier: Apache-2.0
// Whether Hopper's own instructions can be used: in the code being compiled, and on this card.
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

/// True for one lane of a whole warp, and always the same one. Unlike a test of the lane's number,
/// it lets the compiler see that the warp stays together.
__device__ inline bool is_elected() {
  uint32_t is_own;
  asm volatile("{ .reg .pred own; elect.sync _|own, 0xffffffff; selp.u32 %0, 1, 0, own; }"
               : "=r"(is_own));
  return is_own != 0;
}

/// A value that a warp's lanes share. By a shuffle, so that the compiler knows that they do.
__device__ inline int agreed(int value) {
  return __shfl_sync(~0U, value, 0);
}

/// The same of a condition. A loop that ends by it can keep its counters in uniform registers.
__device__ inline bool agreed(bool condition) {
  return __any_sync(~0U, condition);
}

/// A whole warpgroup gives up registers, or takes those that another gave up.
template <int COUNT>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

/// A barrier for some of a block's warps, numbered from 1. It opens once `threads` have come,
/// whether to wait or only to signal.
__device__ inline void wait_at(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
__device__ inline void signal_at(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

}  // namespace flbench::gpu::hopper

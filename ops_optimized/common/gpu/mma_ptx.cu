// SPDX-License-Identifier: Apache-2.0
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/mma.cuh"

namespace flbench::gpu::mma {
namespace {

constexpr int MARK = 256;

/// Its launch bound tells the host which of its builds the card would run.
__global__ void __launch_bounds__(FLBENCH_GPU_MMA ? MARK : MARK / 2) probe() {}

}  // namespace

bool is_usable(const KernelCall& call) {
  constexpr uint64_t AMPERE = HAS_PTX_SUPPORT | HAS_TF32_SUPPORT;
  return (call.device->capabilities & AMPERE) == AMPERE &&
         max_threads_per_block(reinterpret_cast<const void*>(probe)) == MARK;
}

}  // namespace flbench::gpu::mma

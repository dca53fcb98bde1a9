// SPDX-License-Identifier: Apache-2.0
// RWKV7's mixes on a GPU, bound by memory bandwidth. Against the baseline, the six share one read
// of their two inputs, and each thread moves 16 bytes per access.
#include "ops_optimized/common/gpu/elementwise.cuh"
#include "ops_optimized/rwkv7_mixing/mixing_math.h"

namespace flbench::rwkv7_mixing {
namespace {

KernelResult addcmul(const KernelCall& call) {
  return call.output_count == 5 ? gpu::elementwise<Addcmul<5>::Op>(call)
                                : gpu::elementwise<Addcmul<6>::Op>(call);
}

FLBENCH_KERNEL("fused_addcmul_rwkv7", FLBENCH_GPU_PLATFORM, "optimized", addcmul);
FLBENCH_KERNEL("channel_mixing_rwkv7:mix", FLBENCH_GPU_PLATFORM, "optimized",
               gpu::elementwise<Mix>);
FLBENCH_KERNEL("channel_mixing_rwkv7:square", FLBENCH_GPU_PLATFORM, "optimized",
               gpu::elementwise<ReluSquared>);

}  // namespace
}  // namespace flbench::rwkv7_mixing

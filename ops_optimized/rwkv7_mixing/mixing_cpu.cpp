// SPDX-License-Identifier: Apache-2.0
// RWKV7's mixes on a CPU, bound by memory bandwidth. Against the baseline, the six share one read
// of their two inputs, and vectors take the place of scalars.
#include "ops_optimized/common/cpu/elementwise.h"
#include "ops_optimized/rwkv7_mixing/mixing_math.h"

namespace flbench::rwkv7_mixing {
namespace {

KernelResult addcmul(const KernelCall& call) {
  return call.output_count == 5 ? cpu::elementwise<Addcmul<5>::Op>(call)
                                : cpu::elementwise<Addcmul<6>::Op>(call);
}

FLBENCH_CPU_KERNEL("fused_addcmul_rwkv7", addcmul);
FLBENCH_CPU_KERNEL("channel_mixing_rwkv7:mix", cpu::elementwise<Mix>);
FLBENCH_CPU_KERNEL("channel_mixing_rwkv7:square", cpu::elementwise<ReluSquared>);

}  // namespace
}  // namespace flbench::rwkv7_mixing

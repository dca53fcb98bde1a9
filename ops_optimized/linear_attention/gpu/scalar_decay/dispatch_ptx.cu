// SPDX-License-Identifier: Apache-2.0
// Which calls the kernels of this folder take, and their bf16 build.
#include "ops_optimized/linear_attention/gpu/scalar_decay/launch.cuh"

namespace flbench::linear_attention {

extern template KernelResult scalar_decay::run<__half>(const KernelCall&, const Recurrence&);

KernelResult chunks_of_scalar_decay(const KernelCall& call, const Recurrence& p) {
  if (p.dtype == DType::F32 || !gpu::hopper::is_usable(call))
    return declined("needs Hopper, and 16-bit operands");
  if (p.rule != Rule::Delta || p.gate_width > 1 || p.repeats > 1)
    return declined("needs a delta rule with a scalar decay, and one step for each token");
  if (p.width > 128 || p.width % 8 != 0 || p.value_width % 8 != 0)
    return declined("needs a K of 8, 16, ... 128, and a V that is a multiple of 8");
  return p.dtype == DType::F16 ? scalar_decay::run<__half>(call, p)
                               : scalar_decay::run<__nv_bfloat16>(call, p);
}

}  // namespace flbench::linear_attention

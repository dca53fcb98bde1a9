// SPDX-License-Identifier: Apache-2.0
// The chunked kernels on the tensor cores, for f16.
#include "ops_optimized/linear_attention/gpu/tensor_cores.cuh"

namespace flbench::linear_attention {

KernelResult chunks_of_f16(const KernelCall& call, const Recurrence& p, Cores cores) {
  return chunks_on_tensor_cores<__half>(call, p, cores);
}

}  // namespace flbench::linear_attention

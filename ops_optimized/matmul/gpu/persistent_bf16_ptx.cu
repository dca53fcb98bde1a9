// SPDX-License-Identifier: Apache-2.0
#include "ops_optimized/matmul/gpu/persistent_gemm.cuh"

namespace flbench::matmul::persistent {

template Kernel kernel_for<__nv_bfloat16, __nv_bfloat16>(const Layouts&, bool, bool, Activation);

}  // namespace flbench::matmul::persistent

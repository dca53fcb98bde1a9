// SPDX-License-Identifier: Apache-2.0
#include "ops_optimized/matmul/gpu/persistent_gemm.cuh"

namespace flbench::matmul::persistent {

template Kernel kernel_for<__half, __half>(const Layouts&, bool, bool, Activation);

}  // namespace flbench::matmul::persistent

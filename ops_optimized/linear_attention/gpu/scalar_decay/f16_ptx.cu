// SPDX-License-Identifier: Apache-2.0
// The f16 kernels, in a file of their own so that they compile in parallel.
#include "ops_optimized/linear_attention/gpu/scalar_decay/launch.cuh"

namespace flbench::linear_attention::scalar_decay {

template KernelResult run<__half>(const KernelCall&, const Recurrence&);

}  // namespace flbench::linear_attention::scalar_decay

// SPDX-License-Identifier: Apache-2.0
// The Hopper backward's f16 kernels, in a file of their own so that they compile in parallel.
#include "ops_optimized/attention/gpu/wgmma/backward.cuh"

namespace flbench::attention::backward {

template KernelResult run<__half, false>(const KernelCall&, const Attention&);
template KernelResult run<__half, true>(const KernelCall&, const Attention&);

}  // namespace flbench::attention::backward

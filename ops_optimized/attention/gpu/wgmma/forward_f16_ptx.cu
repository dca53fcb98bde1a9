// SPDX-License-Identifier: Apache-2.0
// The Hopper forward's f16 kernels, in a file of their own so that they compile in parallel.
#include "ops_optimized/attention/gpu/wgmma/forward.cuh"

namespace flbench::attention::forward {

template KernelResult run<__half, false>(const KernelCall&, const Attention&);
template KernelResult run<__half, true>(const KernelCall&, const Attention&);

}  // namespace flbench::attention::forward

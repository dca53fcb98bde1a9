// SPDX-License-Identifier: Apache-2.0
// The chunked kernels on the tensor cores. Each type is compiled in a file of its own.
#pragma once

#include "ops_optimized/linear_attention/gpu/chunked.cuh"
#include "ops_optimized/linear_attention/gpu/multistage_scan.cuh"
#include "ops_optimized/linear_attention/gpu/tma_scan.cuh"

namespace flbench::linear_attention {

template <class T>
KernelResult chunks_on_tensor_cores(const KernelCall& call, const Recurrence& p, Cores cores) {
  if (const char* reason = unsupported_reason<TensorCoreMma<T>>(p)) return declined(reason);
  if (!gpu::mma::is_usable(call)) return declined("it needs mma.sync");
  if (cores == Cores::Newest && gpu::hopper::is_usable(call))
    return Chunked<TmaScan<T>>(call, p, "chunks_wgmma").run();
  return Chunked<MultistageScan<TensorCoreMma<T>>>(call, p, "chunks_mma").run();
}

}  // namespace flbench::linear_attention

// SPDX-License-Identifier: Apache-2.0
// The chunked kernels in SIMT fp32 arithmetic, for every type and card.
#include "ops_optimized/common/gpu/tile/fragment/simt_mma.cuh"
#include "ops_optimized/linear_attention/gpu/chunked.cuh"
#include "ops_optimized/linear_attention/gpu/multistage_scan.cuh"

namespace flbench::linear_attention {

KernelResult chunks_by_fma(const KernelCall& call, const Recurrence& p) {
  return Chunked<MultistageScan<SimtMma>>(call, p, "chunks_fma").run();
}

}  // namespace flbench::linear_attention

// SPDX-License-Identifier: Apache-2.0
#include "ops_optimized/linear_attention/gpu/chunked.cuh"
#include "ops_optimized/linear_attention/gpu/fma_engine.cuh"
#include "ops_optimized/linear_attention/gpu/team_scan.cuh"

namespace flbench::linear_attention {

KernelResult chunks_by_fma(const KernelCall& call, const Recurrence& p) {
  return Chunked<TeamScans<FmaEngine>>(call, p, "chunks_fma").run();
}

}  // namespace flbench::linear_attention

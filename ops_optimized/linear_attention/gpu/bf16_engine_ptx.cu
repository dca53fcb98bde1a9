// SPDX-License-Identifier: Apache-2.0
// The chunked kernels on the tensor cores, for bf16.
#include "ops_optimized/linear_attention/gpu/chunked.cuh"
#include "ops_optimized/linear_attention/gpu/mma_engine.cuh"

namespace flbench::linear_attention {

KernelResult chunks_by_bf16(const KernelCall& call, const Recurrence& p) {
  using Engine = MmaEngine<__nv_bfloat16>;
  if (const char* reason = Engine::objection(call, p)) return declined(reason);
  return Chunked<Engine>(call, p, "chunks_mma").run();
}

}  // namespace flbench::linear_attention

// SPDX-License-Identifier: Apache-2.0
// The chunked kernels on the tensor cores. Each type is compiled in a file of its own.
#pragma once

#include "ops_optimized/linear_attention/gpu/chunked.cuh"
#include "ops_optimized/linear_attention/gpu/group_scan.cuh"
#include "ops_optimized/linear_attention/gpu/team_scan.cuh"

namespace flbench::linear_attention {

template <class T>
KernelResult chunks_on_tensor_cores(const KernelCall& call, const Recurrence& p, Cores cores) {
  if (const char* reason = MmaEngine<T>::objection(call, p)) return declined(reason);
  if (cores == Cores::Newest && gpu::hopper::is_usable(call))
    return Chunked<GroupScans<T>>(call, p, "chunks_wgmma").run();
  return Chunked<TeamScans<MmaEngine<T>>>(call, p, "chunks_mma").run();
}

}  // namespace flbench::linear_attention

// SPDX-License-Identifier: Apache-2.0
// The Hopper forward's entry point, and its bf16 kernels.
#include "ops_optimized/attention/gpu/wgmma/forward.cuh"

namespace flbench::attention {

KernelResult wgmma_forward(const KernelCall& call, const Attention& p) {
  if (const char* reason = wgmma_unsupported_reason(call, p, {p.q, p.k, p.v, p.out}))
    return declined(reason);
  if (p.dtype == DType::F16)
    return edits_scores(p) ? forward::run<__half, true>(call, p)
                           : forward::run<__half, false>(call, p);
  return edits_scores(p) ? forward::run<__nv_bfloat16, true>(call, p)
                         : forward::run<__nv_bfloat16, false>(call, p);
}

}  // namespace flbench::attention

// SPDX-License-Identifier: Apache-2.0
// The Hopper backward's entry point, and its bf16 kernels.
#include "ops_optimized/attention/gpu/wgmma/backward.cuh"

namespace flbench::attention {

KernelResult wgmma_backward(const KernelCall& call, const Attention& p) {
  if (const char* reason =
          wgmma_unsupported_reason(call, p, {p.q, p.k, p.v, p.out, p.dout, p.dq, p.dk, p.dv}))
    return declined(reason);
  if (p.is_deterministic) return declined("its atomic adds to dq are not deterministic");
  if (p.dmask.data != nullptr && p.logits.softcap > 0)
    return declined("takes a softcap or gives a bias's gradient, but not both");
  if (p.dtype == DType::F16)
    return edits_scores(p) ? backward::run<__half, true>(call, p)
                           : backward::run<__half, false>(call, p);
  return edits_scores(p) ? backward::run<__nv_bfloat16, true>(call, p)
                         : backward::run<__nv_bfloat16, false>(call, p);
}

}  // namespace flbench::attention

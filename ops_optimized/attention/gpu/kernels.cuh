// SPDX-License-Identifier: Apache-2.0
// The GPU's kernels for attention. Each declines what it cannot take.
#pragma once

#include "flbench/gpu_kernel.cuh"
#include "ops_optimized/attention/tile_slots.h"
#include "ops_optimized/common/gpu/math.cuh"
#include "ops_spec/attention/paged_operands.h"

namespace flbench::attention {

constexpr float LOG2_E = 1.4426950408889634F;
constexpr float LN_2 = 0.6931471805599453F;

__device__ inline float sink_of(const Logits& logits, int head) {
  return logits.sink<__half, __nv_bfloat16>(head);
}

/// A query's log-sum-exp in two parts, so that a large maximum cannot swamp the logarithm. The
/// saved lse serves as the maximum unless it is_coarse().
struct alignas(8) Normalizer {
  /// A fully masked query has probabilities of zero, and so no gradient.
  __device__ float probability(float score) const {
    const float exponent = fmaf(score - row_max, LOG2_E, -log2_total);
    return score == -INFINITY ? 0 : gpu::Math<float>::exp2_in_range(exponent);
  }

  float row_max, log2_total;
};

// TMA and wgmma, for aligned 16-bit operands.
KernelResult wgmma_forward(const KernelCall& call, const Attention& p);
KernelResult wgmma_backward(const KernelCall& call, const Attention& p);

// Split-KV on mma.sync, for few queries and aligned 16-bit operands.
KernelResult split_kv_forward(const KernelCall& call, const Attention& p);
KernelResult split_kv_decode(const KernelCall& call, const Paged& p);

// mma.sync, for any 16-bit operands, from Ampere on.
KernelResult mma_forward(const KernelCall& call, const Attention& p);
KernelResult mma_backward(const KernelCall& call, const Attention& p);
KernelResult mma_decode(const KernelCall& call, const Paged& p);

/// Writes the normalizer of each query whose lse is_coarse(), in lse's layout.
KernelResult mma_normalizers(const KernelCall& call, const Attention& p, Normalizer* normalizers);

// SIMT fp32 arithmetic, for every type and card.
KernelResult fma_forward(const KernelCall& call, const Attention& p);
KernelResult fma_backward(const KernelCall& call, const Attention& p);
KernelResult fma_decode(const KernelCall& call, const Paged& p);

}  // namespace flbench::attention

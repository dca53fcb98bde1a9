// SPDX-License-Identifier: Apache-2.0
// Which calls the Hopper kernels take, and how TMA sees their tensors.
#pragma once

#include "ops_optimized/attention/gpu/kernels.cuh"
#include "ops_optimized/attention/gpu/tma_layout.cuh"
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/tile/warp_store.cuh"

namespace flbench::attention {

using namespace gpu::hopper;
using namespace gpu::tile;

inline CUtensorMap tensor_map_of(const Attention& p, const Rows& t, int box_rows) {
  return p.is_packed() ? ragged_tensor_map(layout_of(t), box_rows)
                       : batched_tensor_map(layout_of(t), p.batches, t.batch_stride, box_rows);
}

/// Each kernel has a second build for these calls, so that the others pay nothing for them.
inline bool edits_scores(const Attention& p) {
  return !p.is_plain() || p.logits.softcap > 0;
}

/// Why the Hopper kernels cannot take a call with these tensors, or null.
inline const char* wgmma_unsupported_reason(const KernelCall& call, const Attention& p,
                                            std::initializer_list<Rows> tensors) {
  if (p.dtype == DType::F32 || !is_usable(call)) return "needs Hopper, and 16-bit operands";
  if (!(p.scale > 0) || p.logits.softcap > MAX_FAST_SOFTCAP)
    return "takes a positive scale, and a softcap of up to 256";
  if (p.mask.data != nullptr && p.mask_dtype == DType::F32) return "takes no f32 bias";
  for (const Rows& t : tensors) {
    if (!t.is_aligned || !suits_tma(t, p.batches) || 2 * t.row_stride >= Span::ROW_BYTES_LIMIT)
      return "needs rows that are aligned to 16 bytes, for TMA";
  }
  return nullptr;
}

__device__ inline Span span_of(const Attention& p, const Sequence& s, Side side) {
  if (!p.is_packed()) return Span::batch(s.batch);
  return side == Side::Queries ? Span::ragged(s.q_row, s.queries) : Span::ragged(s.k_row, s.keys);
}

}  // namespace flbench::attention

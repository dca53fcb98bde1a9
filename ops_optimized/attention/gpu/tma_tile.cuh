// SPDX-License-Identifier: Apache-2.0
// The Hopper kernels' shared-memory tiles, loaded by TMA. A tile is boxes of 64 channels, which are
// clipped at the end of their sequence.
#pragma once

#include "ops_optimized/attention/gpu/kernels.cuh"
#include "ops_optimized/common/gpu/hopper/ragged_tma.cuh"
#include "ops_optimized/common/gpu/hopper/wgmma.cuh"
#include "ops_optimized/common/gpu/mma.cuh"

namespace flbench::attention {

using namespace gpu::hopper;

constexpr int BOX_CHANNELS = SWIZZLE_BYTES / 2;
constexpr int WARP_ROWS = 16;
constexpr int WARPGROUP_ROWS = 4 * WARP_ROWS;

inline Layout layout_of(const Rows& t) {
  return {t.data, 2, t.width, t.rows, t.heads, t.row_stride, t.head_stride};
}

inline CUtensorMap tensor_map_of(const Attention& p, const Rows& t, int box_rows) {
  return p.is_packed() ? ragged_tensor_map(layout_of(t), box_rows)
                       : batched_tensor_map(layout_of(t), p.batches, t.batch_stride, box_rows);
}

/// Why the Hopper kernels cannot take a call with these tensors, or null.
inline const char* wgmma_unsupported_reason(const KernelCall& call, const Attention& p,
                                            std::initializer_list<Rows> tensors) {
  if (p.dtype == DType::F32 || !is_usable(call)) return "needs Hopper, and 16-bit operands";
  if (!p.is_plain() || !(p.scale > 0)) return "takes a positive scale, and no mask or dropout";
  for (const Rows& t : tensors) {
    const Layout batches{t.data, 2, t.width, 1, p.batches, 0, t.batch_stride};
    if (!t.is_aligned || !layout_of(t).suits_tma() || !batches.suits_tma() ||
        2 * t.row_stride >= Span::ROW_BYTES_LIMIT) {
      return "needs rows that are aligned to 16 bytes, for TMA";
    }
  }
  return nullptr;
}

__device__ inline Span span_of(const Attention& p, const Sequence& s, Side side) {
  if (!p.is_packed()) return Span::batch(s.batch);
  return side == Side::Queries ? Span::ragged(s.q_row, s.queries) : Span::ragged(s.k_row, s.keys);
}

/// Where a tile begins: its sequence, head and row.
struct TileCoord {
  Span span;
  int head, row;
};

template <int ROWS, int HEAD_DIM>
struct TmaTile {
  static constexpr int BOX_BYTES = ROWS * SWIZZLE_BYTES;
  static constexpr int STEPS = HEAD_DIM / 16;

  __device__ void load(const CUtensorMap& map, const TileCoord& at, Mbarrier& full) {
#pragma unroll
    for (int i = 0; i < HEAD_DIM / BOX_CHANNELS; ++i)
      tma_load(boxes[i], map, at.span, {i * BOX_CHANNELS, at.row, at.head}, full);
  }

  /// The wgmma descriptor of a k-step where K is the channels, for the rows from `row` on.
  __device__ uint64_t k_major(int step, int row = 0) const {
    return smem_descriptor<true>(boxes[0] + row * SWIZZLE_BYTES,
                                 step % K_STEPS + step / K_STEPS * (BOX_BYTES / 32));
  }

  /// The descriptor of a k-step where K is the rows, for the channels from `channel` on.
  __device__ uint64_t mn_major(int step, int channel = 0) const {
    return smem_descriptor<false, BOX_BYTES>(
        boxes[channel / BOX_CHANNELS] + channel % BOX_CHANNELS * 2, step);
  }

  /// Loads a warp's rows into registers, as wgmma's A operand.
  __device__ void load_a_operand(int row, uint32_t (&pairs)[HEAD_DIM / 4]) const {
    const int lane = threadIdx.x % LANES;
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      gpu::mma::ldmatrix<false>(
          boxes[step / K_STEPS] + swizzled(row + lane % 16, step % K_STEPS * 2 + lane / 16),
          pairs + 4 * step);
    }
  }

  char boxes[HEAD_DIM / BOX_CHANNELS][BOX_BYTES];
};

}  // namespace flbench::attention

// SPDX-License-Identifier: Apache-2.0
// A 16-bit operand that one GEMM makes for another. It is made of wgmma's core matrices: 8 by 8
// elements in 128 contiguous bytes, with no swizzle. A warp writes one with a single coalesced
// store, straight from its registers. So the tile may lie in shared memory, or in global memory for
// another kernel to fetch by a bulk copy.
#pragma once

#include "ops_optimized/common/gpu/tile/tma_tile.cuh"

namespace flbench::gpu::tile {

template <int ROWS, int COLUMNS>
struct alignas(16) CoreTile {
  /// Writes a warp's rows, which are in the form of wgmma's A operand.
  template <int COUNT>
  __device__ void store_a_operand(int row, const uint32_t (&pairs)[COUNT], int column = 0) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) cores[row / 8 + i % 2][column / 8 + i / 2][lane()] = pairs[i];
  }

  /// The wgmma descriptor of a k-step where K is the columns.
  __device__ uint64_t k_major(int step) const {
    return hopper::unswizzled_descriptor<EIGHT_COLUMNS, EIGHT_ROWS>(cores,
                                                                    2 * step * EIGHT_COLUMNS);
  }

  /// The descriptor of a k-step where K is the rows, for the columns from `column` on.
  __device__ uint64_t mn_major(int step, int column = 0) const {
    return hopper::unswizzled_descriptor<EIGHT_ROWS, EIGHT_COLUMNS>(cores[0][column / 8],
                                                                    2 * step * EIGHT_ROWS);
  }

  uint32_t cores[ROWS / 8][COLUMNS / 8][hopper::LANES];

 private:
  /// Strides, in bytes.
  static constexpr int EIGHT_COLUMNS = 128;
  static constexpr int EIGHT_ROWS = COLUMNS / 8 * EIGHT_COLUMNS;
};

/// An A operand of twice the precision: the rounded values, and what that rounding lost.
template <int COUNT>
struct SplitOperand {
  template <class T>
  __device__ static SplitOperand of(const float (&values)[2 * COUNT]) {
    SplitOperand split;
    to_a_operand<T>(values, split.high);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      split.low[i] = rounded_pair<T>(values[2 * i] - value_of<T>(split.high, 2 * i),
                                     values[2 * i + 1] - value_of<T>(split.high, 2 * i + 1));
    }
    return split;
  }

  alignas(16) uint32_t high[COUNT], low[COUNT];
};

/// acc += a b' by mma.sync, of matrices of 16 by 16.
template <class T>
__device__ void mma_split(float (&acc)[8], SplitOperand<4> a, SplitOperand<4> b) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    mma::m16n8k16<T>(acc + 4 * half, a.low, b.high[half], b.high[half + 2]);
    mma::m16n8k16<T>(acc + 4 * half, a.high, b.low[half], b.low[half + 2]);
    mma::m16n8k16<T>(acc + 4 * half, a.high, b.high[half], b.high[half + 2]);
  }
}

/// A SplitOperand of a whole tile.
template <int ROWS, int COLUMNS>
struct SplitTile {
  __device__ void store_a_operand(int row, const SplitOperand<COLUMNS / 4>& split) {
    high.store_a_operand(row, split.high);
    low.store_a_operand(row, split.low);
  }

  CoreTile<ROWS, COLUMNS> high, low;
};

}  // namespace flbench::gpu::tile

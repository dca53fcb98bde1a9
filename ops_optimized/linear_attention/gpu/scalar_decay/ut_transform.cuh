// SPDX-License-Identifier: Apache-2.0
// The UT transform of a chunk: the inverse of I + L, where L is strictly lower triangular.
//
// It is forward substitution in blocks of 16, since a Neumann series would blow up on similar keys.
// Each warp inverts a diagonal block in fp32, and then solves for its own block column by mma.sync,
// with operands that are split in two. It keeps that column transposed, as wgmma's A operand.
#pragma once

#include "ops_optimized/linear_attention/gpu/scalar_decay/chunk.cuh"

namespace flbench::linear_attention::scalar_decay {

/// It lies in shared memory, and serves one warpgroup.
template <class T>
class UtTransform {
 public:
  /// Takes a warp's rows of -L. A barrier among the four warps must follow.
  __device__ void set_rows(int warp, const Square& rows) {
#pragma unroll
    for (int column = 0; column < BLOCKS; ++column) {
      const Block& block = block_of(rows, column);
      if (column < warp) blocks_[index(warp, column)][lane()] = Split::template of<T>(block);
      if (column != warp) continue;
#pragma unroll
      for (int i = 0; i < 8; ++i) diagonal_[warp][Square::row(i)][Square::column(i)] = block[i];
    }
    invert(diagonal_[warp]);
    Block inverse;
#pragma unroll
    for (int i = 0; i < 8; ++i) inverse[i] = diagonal_[warp][Square::row(i)][Square::column(i)];
    blocks_[index(warp, warp)][lane()] = Split::template of<T>(inverse);
  }

  /// The warp's rows of the inverse's transpose.
  __device__ Square transposed_rows(int warp) const {
    Square rows = {};
    Split solved[BLOCKS] = {};
#pragma unroll
    for (int column = 0; column < BLOCKS; ++column) {
      Block& block = block_of(rows, column);
      if (column == warp) {
#pragma unroll
        for (int i = 0; i < 8; ++i) block[i] = diagonal_[warp][Square::column(i)][Square::row(i)];
      } else if (column > warp) {
        Block known = {};
#pragma unroll
        for (int earlier = 0; earlier < column; ++earlier) {
          if (earlier >= warp)
            mma_split<T>(known, solved[earlier], blocks_[index(column, earlier)][lane()]);
        }
        mma_split<T>(block, Split::template of<T>(known), blocks_[index(column, column)][lane()]);
      }
      solved[column] = Split::template of<T>(block);
    }
    return rows;
  }

 private:
  static constexpr int SIDE = WARP_ROWS;
  static constexpr int BLOCKS = CHUNK / SIDE;
  using Block = float[8];
  using Split = SplitOperand<4>;
  using Diagonal = float[SIDE][SIDE + 4];

  __device__ static constexpr int index(int row, int column) {
    return row * (row + 1) / 2 + column;
  }

  __device__ static Block& block_of(Square& rows, int column) {
    return reinterpret_cast<Block&>(rows.values[8 * column]);
  }
  __device__ static const Block& block_of(const Square& rows, int column) {
    return reinterpret_cast<const Block&>(rows.values[8 * column]);
  }

  /// Replaces a block of -L with the inverse of I + L, a column to a lane.
  __device__ static void invert(Diagonal& block) {
    __syncwarp();
    const int own = lane() % SIDE;
    float column[SIDE];
#pragma unroll
    for (int i = 0; i < SIDE; ++i) {
      column[i] = i == own ? 1 : 0;
#pragma unroll
      for (int j = 0; j < i; ++j) column[i] += block[i][j] * column[j];
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < SIDE / 2; ++i)
      block[i + lane() / SIDE * 8][own] = lane() < SIDE ? column[i] : column[i + 8];
    __syncwarp();
  }

  /// The blocks of -L below the diagonal, and the inverses of those on it.
  Split blocks_[BLOCKS * (BLOCKS + 1) / 2][LANES];
  alignas(16) Diagonal diagonal_[BLOCKS];
};

}  // namespace flbench::linear_attention::scalar_decay

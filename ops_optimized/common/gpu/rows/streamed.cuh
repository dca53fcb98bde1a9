// SPDX-License-Identifier: Apache-2.0
// Rows of any width, one to a block. Every pass reads memory again, so this suits operators with
// one pass, and is the last resort for the others.
#pragma once

#include "ops_optimized/common/gpu/rows/resident.cuh"

namespace flbench::gpu {

template <class T, class Op>
class StreamedTraversal {
 public:
  __device__ StreamedTraversal(const RowOperands<T, Op>& operands, int64_t row,
                               const Partials<Op>& partials)
      : operands_(operands),
        span_(operands, row),
        tiles_(max(1U, (span_.packs + PACKS * blockDim.x - 1) / (PACKS * blockDim.x))),
        partials_(partials) {}

  template <class Body>
  __device__ void for_tiles(Body body) const {
    for (int index = 0; index < tiles_; ++index) body(Tile(operands_, span_, index));
  }

  template <class Visit>
  __device__ void each(Visit visit) const {
    for_tiles([&](const Tile& tile) { tile.each(visit); });
  }

  __device__ bool may_hold(int /*position*/) const { return true; }

  /// Runs from the row's end, which the cache saw last.
  template <class Compute>
  __device__ void write(Compute compute) const {
    for (int index = tiles_ - 1; index >= 0; --index) {
      Tile(operands_, span_, index).write(compute, &partials_);
    }
  }

 private:
  static constexpr int PACKS = 4 / Op::INPUTS;
  using Tile = RegisterTile<T, Op, false, PACKS>;

  const RowOperands<T, Op>& operands_;
  RowSpan<T, false> span_;
  int tiles_;
  const Partials<Op>& partials_;
};

/// `partials` has a row for each block, and starts as zeros.
template <class T, class Op, int LANES>
__global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    streamed_rows(const RowOperands<T, Op> operands, const Op op, const Partials<Op> partials) {
  ReduceAlongX<LANES> reducer;
  // A column may change hands between rows. Each row's reduction has a barrier, which orders that.
  for (int64_t index = blockIdx.x; index < operands.outer; index += gridDim.x) {
    StreamedTraversal<T, Op> traversal(operands, index, partials);
    Row<T, Op, decltype(traversal), decltype(reducer)> row{operands, traversal, reducer, index,
                                                           static_cast<int>(threadIdx.x)};
    op(row);
  }
}

}  // namespace flbench::gpu

// SPDX-License-Identifier: Apache-2.0
// Rows of any width, one to a block. Every pass reads memory again, so this suits operators with
// one pass, and is the last resort for the others.
#pragma once

#include "ops_optimized/common/gpu/rows/resident.cuh"

namespace flbench::gpu {

template <class T, class Op>
class StreamedWalk {
 public:
  __device__ StreamedWalk(const RowOperands<T, Op>& operands, int64_t row,
                          const Partials<Op>& partials)
      : operands_(operands),
        span_(operands, row),
        stretches_(max(1U, (span_.packs + PACKS * blockDim.x - 1) / (PACKS * blockDim.x))),
        partials_(partials) {}

  template <class Body>
  __device__ void in_parts(Body body) const {
    for (int index = 0; index < stretches_; ++index) body(Part(operands_, span_, index));
  }

  template <class Visit>
  __device__ void each(Visit visit) const {
    in_parts([&](const Part& part) { part.each(visit); });
  }

  __device__ bool may_hold(int /*position*/) const { return true; }

  /// Runs from the row's end, which the cache saw last.
  template <class Compute>
  __device__ void write(Compute compute) const {
    for (int index = stretches_ - 1; index >= 0; --index) {
      Part(operands_, span_, index).write(compute, &partials_);
    }
  }

 private:
  static constexpr int PACKS = 4 / Op::INPUTS;
  using Part = Stretch<T, Op, false, PACKS>;

  const RowOperands<T, Op>& operands_;
  RowSpan<T, false> span_;
  int stretches_;
  const Partials<Op>& partials_;
};

/// `partials` has a row for each block, and starts as zeros.
template <class T, class Op, int LANES>
__global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    streamed_rows(const RowOperands<T, Op> operands, const Op op, const Partials<Op> partials) {
  ReduceAlongX<LANES> reducer;
  // A column may change hands between rows. Each row's reduction has a barrier, which orders that.
  for (int64_t index = blockIdx.x; index < operands.outer; index += gridDim.x) {
    StreamedWalk<T, Op> walk(operands, index, partials);
    Row<T, Op, decltype(walk), decltype(reducer)> row{operands, walk, reducer, index,
                                                      static_cast<int>(threadIdx.x)};
    op(row);
  }
}

}  // namespace flbench::gpu

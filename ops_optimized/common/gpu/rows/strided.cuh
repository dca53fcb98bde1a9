// SPDX-License-Identifier: Apache-2.0
// Rows along any dimension but the last. Neighbouring threads take neighbouring rows, so accesses
// still coalesce.
#pragma once

#include "ops_optimized/common/gpu/rows/fragment.cuh"

namespace flbench::gpu {

template <class T, class Op>
class StridedTraversal {
 public:
  static_assert(Op::COLUMNS + Op::COLUMN_SUMS + Op::GIVEN + Op::SAVED == 0);

  __device__ explicit StridedTraversal(const RowOperands<T, Op>& operands)
      : operands_(operands), step_(blockDim.y * operands.inner) {
    const int64_t row = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
    const int64_t span = operands.width * operands.inner;
    const int64_t start = row / operands.inner * span + row % operands.inner;
    first_ = start + threadIdx.y * operands.inner;
    last_ = row < operands.outer * operands.inner ? start + span : 0;
  }

  template <class Body>
  __device__ void for_tiles(Body body) const {
    for (int64_t first = first_; first < last_; first += BATCH * step_) {
      Batch batch{*this, first};
      batch.for_slots([&](int slot, int64_t offset) {
        batch.fragments[slot].inputs = load_inputs<1, false>(operands_, offset);
      });
      body(batch);
    }
  }

  template <class Visit>
  __device__ void each(Visit visit) const {
    for_tiles([&](const Batch& batch) {
      batch.for_fragments([&](const auto& fragment) { fragment.each(visit); });
    });
  }

  template <class Compute>
  __device__ void write(Compute compute) const {
    ColumnSums<Op, 1> none;
    for_tiles([&](const Batch& batch) {
      batch.for_slots([&](int slot, int64_t offset) {
        batch.fragments[slot].write(compute, operands_, offset, none);
      });
    });
  }

 private:
  static constexpr int BATCH = 8;

  struct Batch {
    template <class Body>
    __device__ void for_slots(Body body) const {
#pragma unroll
      for (int slot = 0; slot < BATCH; ++slot) {
        if (first + slot * traversal.step_ < traversal.last_)
          body(slot, first + slot * traversal.step_);
      }
    }

    template <class Visit>
    __device__ void for_fragments(Visit visit) const {
      for_slots([&](int slot, int64_t) { visit(fragments[slot]); });
    }

    const StridedTraversal& traversal;
    int64_t first;
    Fragment<T, Op, 1> fragments[BATCH] = {};
  };

  const RowOperands<T, Op>& operands_;
  int64_t step_, first_, last_;
};

template <class T, class Op>
__global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    strided_rows(const RowOperands<T, Op> operands, const Op op) {
  StridedTraversal<T, Op> traversal(operands);
  ReduceAlongY reducer;
  Row<T, Op, decltype(traversal), ReduceAlongY> row{operands, traversal, reducer, 0, 0};
  op(row);
}

}  // namespace flbench::gpu

// SPDX-License-Identifier: Apache-2.0
// Register-resident rows, which are read once and held in their storage type. A wide row is spread
// over the blocks of a cluster.
#pragma once

#include "ops_optimized/common/gpu/rows/column_sums.cuh"
#include "ops_optimized/common/gpu/rows/fragment.cuh"

namespace flbench::gpu {

/// With nothing to write, a short row's cost is the work that each of its threads repeats. So few
/// threads share it, and each takes several peeled elements.
template <class Op>
constexpr int RESIDENT_PEELED = Op::OUTPUTS == 0 ? 4 : 1;

/// A block's tile of a row: `PACKS` packs for each thread. The first has the peeled elements too.
template <class T, class Op, bool ALIGNED, int PACKS, int PEELED = 1>
class RegisterTile {
 public:
  static constexpr int N = PACK_SIZE<T>;

  template <class Hint = NoHint>
  __device__ RegisterTile(const RowOperands<T, Op>& operands, const RowSpan<T, ALIGNED>& span,
                          int index, Hint hint = {})
      : operands_(operands), span_(span), first_(index * PACKS * blockDim.x + threadIdx.x) {
    bool is_aligned = true;
#pragma unroll
    for (const T* input : operands.in)
      is_aligned &= misalignment(input + span.origin + span.head) == 0;
    ALIGNED || is_aligned ? load<true>(hint) : load<false>(hint);
#pragma unroll
    for (int slot = 0; slot < PEELED; ++slot) {
      peeled_[slot] = index == 0 ? span.peeled(threadIdx.x + slot * blockDim.x) : -1;
      if (peeled_[slot] < 0) break;
      peeled_inputs_[slot] = load_inputs<1, ALIGNED>(operands, span.origin + peeled_[slot]);
    }
  }

  template <class Visit>
  __device__ void each(Visit visit) const {
    for_fragments([&](const auto& fragment) { fragment.each(visit); });
  }

  template <class Body>
  __device__ void for_tiles(Body body) const {
    body(*this);
  }

  /// The same for all of a block's threads on one row, so that they do not diverge.
  __device__ bool may_hold(int position) const {
    const int from = span_.position(first_ - threadIdx.x);
    return first_ == threadIdx.x || (position >= from && position < from + PACKS * blockDim.x * N);
  }

  /// Column sums are added to this block's row of `partials`.
  template <class Compute>
  __device__ void write(Compute compute, const Partials<Op>* partials = nullptr) const {
    for_fragments([&](const auto& fragment) { write(compute, fragment, partials); });
  }

  template <class Body>
  __device__ void for_fragments(Body body) const {
#pragma unroll
    for (int slot = 0; slot < PACKS; ++slot) {
      if (pack(slot) < span_.packs) body(fragment(packs_[slot], span_.position(pack(slot))));
    }
#pragma unroll
    for (int slot = 0; slot < PEELED; ++slot) {
      if (peeled_[slot] < 0) break;
      body(fragment(peeled_inputs_[slot], peeled_[slot]));
    }
  }

 private:
  __device__ int pack(int slot) const { return first_ + slot * blockDim.x; }

  template <bool IS_ALIGNED, class Hint>
  __device__ void load(Hint hint) {
#pragma unroll
    for (int slot = 0; slot < PACKS; ++slot) {
      // Without forget_origin(), the compiler moves a second pass's arithmetic into a load's
      // branch, and so waits for each load in turn. There, an empty slot reads the first pack
      // instead.
      constexpr bool BRANCHES = FLBENCH_GPU_PTX || !ALIGNED || !Op::REDUCES || Op::OUTPUTS == 0;
      const bool is_empty = pack(slot) >= span_.packs;
      if (is_empty && BRANCHES) continue;
      const int64_t offset = is_empty ? 0 : span_.origin + span_.position(pack(slot));
      packs_[slot] = load_inputs<N, IS_ALIGNED>(operands_, offset, hint);
    }
  }

  /// The compiler drops the loads of columns that a pass does not use.
  template <int SIZE>
  __device__ Fragment<T, Op, SIZE> fragment(Packs<T, SIZE, Op::INPUTS> inputs, int position) const {
    inputs.forget_origin();
    return {inputs, load_columns<SIZE, ALIGNED>(operands_, position), position};
  }

  template <class Compute, int SIZE>
  __device__ void write(Compute compute, const Fragment<T, Op, SIZE>& fragment,
                        const Partials<Op>* partials) const {
    ColumnSums<Op, SIZE> sums;
    fragment.write(compute, operands_, span_.origin, sums);
#pragma unroll
    for (int i = 0; i != Op::COLUMN_SUMS * SIZE; ++i) {
      partials->row(blockIdx.x, i / SIZE)[fragment.position + i % SIZE] +=
          sums.of[i / SIZE][i % SIZE];
    }
  }

  const RowOperands<T, Op>& operands_;
  RowSpan<T, ALIGNED> span_;
  int first_;
  int peeled_[PEELED];  ///< Their positions, up to the first -1.
  Packs<T, N, Op::INPUTS> packs_[PACKS];
  Packs<T, 1, Op::INPUTS> peeled_inputs_[PEELED];
};

/// The columns are read after the reduction. The first row fetches them into L2 before it, so that
/// the first wave of blocks does not wait for memory twice.
template <class T, class Op>
__device__ void prefetch_columns(const RowOperands<T, Op>& operands, int thread, int blocks) {
  constexpr int SECTOR = 32 / sizeof(ColumnOf<T, Op>);
#pragma unroll 1
  for (int at = thread * SECTOR; at < operands.width; at += blocks * blockDim.x * SECTOR) {
#pragma unroll
    for (int c = 0; c != Op::COLUMNS; ++c) {
      if (operands.columns[c] != nullptr) prefetch(operands.columns[c] + at);
    }
  }
}

/// `blocks` neighbouring blocks share a row. If the operator reduces, they are a cluster.
template <class T, class Op, bool ALIGNED, int PACKS, int LANES>
__global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    resident_rows(const RowOperands<T, Op> operands, const Op op, int blocks, bool is_streaming) {
  const RowGroup group(blocks);
  const int64_t index = group.first_row + threadIdx.y;
  RegisterTile<T, Op, ALIGNED, PACKS, RESIDENT_PEELED<Op>> tile(
      operands, {operands, index}, group.rank, CacheHint(is_streaming));
  if (Op::READS_COLUMNS && index == 0) prefetch_columns(operands, group.thread(), blocks);
  ReduceAlongX<LANES> reducer(Op::REDUCES ? blocks : 1);
  Row<T, Op, decltype(tile), decltype(reducer)> row{operands, tile, reducer, index, group.thread()};
  op(row);
}

}  // namespace flbench::gpu

// SPDX-License-Identifier: Apache-2.0
// A persistent kernel for operators that also sum over rows. Each thread keeps to the same columns,
// so their weights and their sums stay in its registers. cp.async double-buffers the next rows in
// shared memory. A thread reads back only what it copied, so the pipeline needs no barrier.
//
// So many registers leave occupancy low, and a branch would expose each load's latency. So slots
// past the row's end hold zeros and are computed like the others.
#pragma once

#include "ops_optimized/common/gpu/async_copy.cuh"
#include "ops_optimized/common/gpu/rows/column_sums.cuh"
#include "ops_optimized/common/gpu/rows/fragment.cuh"

namespace flbench::gpu {

/// Half of MAX_BLOCK_THREADS, which gives each 128 registers.
constexpr int MAX_STAGED_THREADS = 512;
/// A deeper pipeline measured no faster.
constexpr int STAGES = 2;

/// Beside its packs, a thread has words in each stage: the row's given floats, then its peeled
/// elements. In registers they could be prefetched only one row ahead, and would stall the rest.
template <class Op, bool ALIGNED>
constexpr int STAGE_WORDS = Op::GIVEN + (ALIGNED ? 0 : Op::INPUTS);
template <class Op, bool ALIGNED, int PACKS>
constexpr int STAGE_BYTES = PACKS * Op::INPUTS * PACK_BYTES + STAGE_WORDS<Op, ALIGNED> * 4;

/// The rows that a group processes. They all have the same 16-byte alignment as the row `model`, so
/// that a thread's columns stay the same.
struct RowSchedule {
  int model, first, step, end;
};

template <class T, class Op, bool ALIGNED, int PACKS>
class StagedTraversal {
 public:
  static constexpr int N = PACK_SIZE<T>;
  static_assert(Op::PADDING == 0);

  /// The pipeline's prologue: it starts to copy the first rows.
  __device__ StagedTraversal(const RowOperands<T, Op>& operands, const RowGroup& group,
                             const RowSchedule& schedule)
      : operands_(operands),
        span_(operands, schedule.model),
        first_(group.rank * PACKS * blockDim.x + threadIdx.x),
        peeled_(span_.peeled(group.thread())),
        row_(schedule.first),
        step_(schedule.step),
        end_(schedule.end) {
#pragma unroll
    for (int i = 0; i < Op::INPUTS; ++i) {
      is_copyable_ &= ALIGNED || misalignment(operands.in[i] + origin(row_) + span_.head) == 0;
    }
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage) prefetch(stage, row_ + stage * step_);
#pragma unroll
    for (int slot = 0; slot < PACKS; ++slot) {
      if (has(slot)) columns_[slot] = load_columns<N, ALIGNED>(operands_, position(slot));
#pragma unroll
      for (int i = 0; i < STAGES * Op::INPUTS; ++i) {
        if (!has(slot)) *place(i % STAGES, slot, i / STAGES) = {};
      }
    }
    if (peeled_ >= 0) peeled_columns_ = load_columns<1, ALIGNED>(operands_, peeled_);
  }

  /// Waits for the current row.
  __device__ Givens<Op> wait() {
    async_copy::wait<STAGES - 1>();
    Givens<Op> givens;
#pragma unroll
    for (int i = 0; i != Op::GIVEN; ++i) givens.of[i] = row_ < end_ ? *word(stage_, i) : 0;
    return givens;
  }

  /// Moves on, and starts copying a later row into the stage that is now free.
  __device__ void advance() {
    prefetch(stage_, row_ + STAGES * step_);
    stage_ = (stage_ + 1) % STAGES;
    row_ += step_;
  }

  __device__ int row() const { return row_; }

  template <class Visit>
  __device__ void each(Visit visit) const {
    if (row_ >= end_) return;
#pragma unroll
    for (int slot = 0; slot < PACKS; ++slot) fragment(slot).each(visit);
    if (peeled_ >= 0) peeled().each(visit);
  }

  template <class Compute>
  __device__ void write(Compute compute) {
    if (row_ >= end_) return;
#pragma unroll
    for (int slot = 0; slot < PACKS; ++slot) {
      fragment(slot).write(compute, operands_, origin(row_), sums_[slot]);
    }
    if (peeled_ >= 0) peeled().write(compute, operands_, origin(row_), peeled_sums_);
  }

  /// Writes the block's columns in a row of `partials`, with its first `groups` groups added up.
  __device__ void store_partials(const Partials<Op>& partials, int index, int groups) const {
    const int width = operands_.width;
#pragma unroll
    for (int s = 0; s != Op::COLUMN_SUMS; ++s) {
      float* partial = partials.row(index, s);
      float* table = reinterpret_cast<float*>(dynamic_memory());  // which is idle by now
      if (ALIGNED && blockDim.y == 1) {
        put_sums<true>(s, partial);
        continue;
      }
      __syncthreads();
      if (blockDim.y == 1) {  // by way of the table, so that the stores coalesce
        const int from = span_.position(first_ - threadIdx.x);
        const int to =
            span_.position(min(span_.packs, int(first_ - threadIdx.x + PACKS * blockDim.x)));
        put_sums<true>(s, table - from);
        if (peeled_ >= 0) partial[peeled_] = peeled_sums_.of[s][0];
        __syncthreads();
        for (int at = from + thread(); at < to; at += threads()) partial[at] = table[at - from];
      } else {
        put_sums<ALIGNED>(s, table + threadIdx.y * width);
        if (peeled_ >= 0) table[threadIdx.y * width + peeled_] = peeled_sums_.of[s][0];
        __syncthreads();
        for (int column = thread(); column < width; column += threads()) {
          float total = 0;
          for (int y = 0; y < groups; ++y) total += table[y * width + column];
          partial[column] = total;
        }
      }
      __syncthreads();
    }
  }

 private:
  /// The slots of this many threads are interleaved, which makes a thread's offsets constants.
  static constexpr int GROUP = 32;
  static constexpr int PACKS_IN_STAGE = PACKS * Op::INPUTS;

  __device__ static int thread() { return threadIdx.y * blockDim.x + threadIdx.x; }
  __device__ static int threads() { return blockDim.x * blockDim.y; }

  __device__ static uint4* place(int stage, int slot, int input) {
    return dynamic_memory() + thread() / GROUP * GROUP * STAGES * PACKS_IN_STAGE +
           thread() % GROUP + (stage * PACKS_IN_STAGE + slot * Op::INPUTS + input) * GROUP;
  }

  __device__ static float* word(int stage, int i) {
    return reinterpret_cast<float*>(dynamic_memory() + threads() * STAGES * PACKS_IN_STAGE) +
           (stage * STAGE_WORDS<Op, ALIGNED> + i) * threads() + thread();
  }

  __device__ bool has(int slot) const { return first_ + slot * blockDim.x < span_.packs; }
  __device__ int position(int slot) const { return span_.position(first_ + slot * blockDim.x); }

  __device__ int64_t origin(int row) const {
    return int64_t{row} * static_cast<int>(operands_.width);
  }

  __device__ void prefetch(int stage, int row) const {
    if (row < end_) {
      is_copyable_ ? copy<true>(stage, row) : copy<false>(stage, row);
#pragma unroll
      for (int i = 0; i != Op::GIVEN; ++i) {
        async_copy::start(word(stage, i), operands_.given[i] + row);
      }
    }
    async_copy::commit();
  }

  template <bool ASYNC>
  __device__ void copy(int stage, int index) const {
#pragma unroll
    for (int i = 0; i < Op::INPUTS; ++i) {
      const T* row = operands_.in[i] + origin(index);
#pragma unroll
      for (int slot = 0; slot < PACKS; ++slot) {
        if (!has(slot)) continue;
        ASYNC ? async_copy::start(place(stage, slot, i), row + position(slot))
              : load_pack<N, false>(row + position(slot)).store_shared(place(stage, slot, i));
      }
      if (peeled_ < 0) continue;
      // A copy takes a whole word, of which the last row's may end past the tensor.
      T* target = reinterpret_cast<T*>(word(stage, Op::GIVEN + i));
      const int before = place_in_word(i);
      if (index + 1 == static_cast<int>(operands_.outer)) {
        target[before] = row[peeled_];
      } else {
        async_copy::start(word(stage, Op::GIVEN + i), row + peeled_ - before);
      }
    }
  }

  /// The peeled element's place in its word, which is the same in all of a schedule's rows.
  __device__ int place_in_word(int input) const {
    return misalignment(operands_.in[input] + origin(row_) + peeled_) % (4 / sizeof(T));
  }

  __device__ Fragment<T, Op, N> fragment(int slot) const {
    Fragment<T, Op, N> result{{}, columns_[slot], position(slot), has(slot)};
    result.columns.packs.forget_origin();
#pragma unroll
    for (int i = 0; i < Op::INPUTS; ++i) {
      result.inputs.of[i] = Pack<T, N>::load_shared(place(stage_, slot, i));
    }
    return result;
  }

  __device__ Fragment<T, Op, 1> peeled() const {
    Fragment<T, Op, 1> result{{}, peeled_columns_, peeled_};
#pragma unroll
    for (int i = 0; i < Op::INPUTS; ++i) {
      const T* values = reinterpret_cast<const T*>(word(stage_, Op::GIVEN + i));
      result.inputs.of[i] = Pack<T, 1>::gather([&](int) { return values[place_in_word(i)]; });
    }
    return result;
  }

  template <bool BY_FOURS>
  __device__ void put_sums(int s, float* target) const {
#pragma unroll
    for (int slot = 0; slot < PACKS; ++slot) {
      const float* sums = sums_[slot].of[s];
#pragma unroll
      for (int e = 0; e < N && has(slot); e += BY_FOURS ? 4 : 1) {
        float* here = target + position(slot) + e;
        if constexpr (BY_FOURS) {
          *reinterpret_cast<float4*>(here) = {sums[e], sums[e + 1], sums[e + 2], sums[e + 3]};
        } else {
          *here = sums[e];
        }
      }
    }
  }

  const RowOperands<T, Op>& operands_;
  RowSpan<T, ALIGNED> span_;
  int first_, peeled_;
  int row_, step_, end_;
  int stage_ = 0;
  bool is_copyable_ = true;  ///< The inputs' boundaries fall where the output's do.
  ColumnPacks<T, Op, N> columns_[PACKS] = {};
  ColumnSums<Op, N> sums_[PACKS];
  ColumnPacks<T, Op, 1> peeled_columns_;
  ColumnSums<Op, 1> peeled_sums_;
};

/// Groups usually take every n-th row, and the host makes n rows a whole number of packs. Where
/// that would leave SMs idle, it gives `phases`: the rows then fall into that many classes of equal
/// alignment, and each cluster takes an even range of them, class after class.
///
/// `partials` has clusters + phases - 1 rows.
template <class T, class Op, bool ALIGNED, int PACKS, int LANES>
__global__ void __launch_bounds__(MAX_STAGED_THREADS, 1)
    staged_rows(const RowOperands<T, Op> operands, const Op op, int blocks, int phases,
                const Partials<Op> partials) {
  using Traversal = StagedTraversal<T, Op, ALIGNED, PACKS>;
  launch_dependents();
  const RowGroup group(blocks);
  ReduceAlongX<LANES> reducer(blocks);
  const int cluster = blockIdx.x / blocks;
  const int clusters = gridDim.x / blocks;
  const bool is_phased = !ALIGNED && phases > 1;
  const int per_phase = is_phased ? ceil_div(operands.outer, phases) : 1;
  const int begin = is_phased ? int64_t{per_phase} * phases * cluster / clusters : 0;
  const int end = is_phased ? int64_t{per_phase} * phases * (cluster + 1) / clusters : 0;

  // A range that ends with its class still stores zeros for the next, so `partials` has no gap.
  for (int phase = begin / per_phase; phase <= min(end / per_phase, phases - 1); ++phase) {
    const auto row_at = [&](int place) { return phase + (place - phase * per_phase) * phases; };
    const int rows = operands.outer;
    const int own = group.first_row + threadIdx.y;
    const RowSchedule schedule =
        is_phased ? RowSchedule{phase, row_at(max(begin, phase * per_phase)), phases,
                                min(row_at(min(end, (phase + 1) * per_phase)), rows)}
                  : RowSchedule{own, own, static_cast<int>(clusters * blockDim.y), rows};
    Traversal traversal(operands, group, schedule);
    // A block's groups iterate together, for as long as its first has a row.
    for (; traversal.row() - static_cast<int>(threadIdx.y) < schedule.end; traversal.advance()) {
      const Givens<Op> givens = traversal.wait();
      Row<T, Op, Traversal, decltype(reducer)> row{operands,        traversal,      reducer,
                                                   traversal.row(), group.thread(), givens};
      op(row);
    }
    traversal.store_partials(partials, cluster + phase,
                             min(int64_t{blockDim.y}, operands.outer - group.first_row));
  }
}

}  // namespace flbench::gpu

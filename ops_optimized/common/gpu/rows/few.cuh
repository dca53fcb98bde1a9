// SPDX-License-Identifier: Apache-2.0
// A few aligned rows, where the bound is latency and not bandwidth. Each wait for memory costs a
// large part of a microsecond, and a second launch costs more. So a thread takes one pack, it asks
// for the weights together with its inputs, and the code is short.
//
// Sums over rows need no second stage either. Some blocks of the same launch each take a narrow
// strip of columns, down all the rows.
#pragma once

#include "ops_optimized/common/gpu/rows/fragment.cuh"

namespace flbench::gpu {

/// The packs across a strip, which make up one sector of memory.
constexpr int STRIP_PACKS = 2;

template <int LANES>
__device__ float shuffle_xor(float value, int distance) {
  return __shfl_xor_sync(~decltype(__activemask()){0}, value, distance, LANES);
}

/// ReduceAlongX for sums over whole warps of one block, without its branches.
template <int LANES>
class SumOfWarps {
 public:
  template <class Reduction>
  __device__ Pair<float> reduce(Pair<float> value) {
    const auto across = [](float own, auto combine) {
#pragma unroll
      for (int distance = 1; distance < LANES; distance *= 2)
        own = combine(own, shuffle_xor<LANES>(own, distance));
      return own;
    };
    // Successive reductions alternate between two buffers, so one barrier serves each.
    __shared__ Pair<float> all[2][MAX_BLOCK_THREADS / LANES];
    const unsigned warps = blockDim.x / LANES;
    const unsigned lane = threadIdx.x % LANES;
    Pair<float>* slots = all[round_++ % 2] + threadIdx.y * warps;
    value = Reduction::reduce(value, across);
    if (lane == 0) slots[threadIdx.x / LANES] = value;
    __syncthreads();
    value = slots[min(lane, warps - 1)];
    return Reduction::reduce(lane < warps ? value : Pair<float>{0, 0}, across);
  }

  /// Only an operator without column sums asks, and its blocks have one row.
  __device__ bool any(bool flag) const { return flag; }

 private:
  unsigned round_ = 0;
};

template <class T, class Op>
class OnePack {
 public:
  static constexpr int N = PACK_SIZE<T>;

  __device__ OnePack(const RowOperands<T, Op>& operands, int row, int pack)
      : operands_(operands), origin_(int64_t{row} * static_cast<int>(operands.width)) {
    fragment_.position = pack * N;
    fragment_.is_real = row < operands.outer && pack * N < operands.width;
    if (!fragment_.is_real) return;
    fragment_.inputs = load_inputs<N, true>(operands, origin_ + pack * N);
    fragment_.columns = load_columns<N, true>(operands, pack * N);
  }

  template <class Visit>
  __device__ void each(Visit visit) const {
    if (fragment_.is_real) fragment_.each(visit);
  }

  template <class Compute>
  __device__ void write(Compute compute) const {
    ColumnSums<Op, N> dropped;
    if (fragment_.is_real) fragment_.write(compute, operands_, origin_, dropped);
  }

 private:
  const RowOperands<T, Op>& operands_;
  int64_t origin_;
  Fragment<T, Op, N> fragment_;
};

/// Runs an operator for its column sums alone. The compiler drops the rest of its work.
template <class T, class Op>
struct OnlyColumnSums {
  template <class Visit>
  __device__ void each(Visit /*visit*/) const {}
  template <class Reduction>
  __device__ Pair<float> reduce(Pair<float> value) const {
    return value;
  }
  template <class Compute>
  __device__ void write(Compute compute) const {
    fragment.write(compute, operands, 0, sums);
  }

  const RowOperands<T, Op>& operands;
  Fragment<T, Op, PACK_SIZE<T>> fragment;
  ColumnSums<Op, PACK_SIZE<T>>& sums;
};

template <class T, class Op, int LANES>
__device__ void sum_strip(const RowOperands<T, Op>& operands, const Op& op) {
  constexpr int N = PACK_SIZE<T>;
  constexpr int BATCH = 2;
  constexpr int VALUES = Op::COLUMN_SUMS * STRIP_PACKS * N;
  __shared__ float table[MAX_BLOCK_THREADS / LANES][VALUES];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  const int threads = blockDim.x * blockDim.y;
  const int first = blockIdx.x * STRIP_PACKS * N;
  const int position = first + thread % STRIP_PACKS * N;
  const int rows = position < operands.width ? operands.outer : 0;
  const int step = threads / STRIP_PACKS;
  ColumnSums<Op, N> sums;
#pragma unroll 1
  for (int top = thread / STRIP_PACKS; top < rows; top += BATCH * step) {
    Packs<T, N, Op::INPUTS> inputs[BATCH];
    Givens<Op> givens[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const int row = min(top + i * step, rows - 1);
      inputs[i] = load_inputs<N, true>(operands, row * operands.width + position);
      givens[i] = Givens<Op>::load(operands, row);
    }
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      if (top + i * step >= rows) break;
      OnlyColumnSums<T, Op> only{operands, {inputs[i], {}, position, /*is_real=*/false}, sums};
      Row<T, Op, decltype(only), decltype(only)> row{operands, only, only, 0, 1, givens[i]};
      op(row);
    }
  }
  // In each exchange a lane hands over half of its sums, until it has one of the warp's totals.
  constexpr int COUNT = Op::COLUMN_SUMS * N;
  float values[COUNT];
#pragma unroll
  for (int i = 0; i < COUNT; ++i) values[i] = sums.of[i / N][i % N];
  int index = 0;
#pragma unroll
  for (int round = 0; STRIP_PACKS << round < LANES; ++round) {
    const int distance = STRIP_PACKS << round;
    const int half = COUNT >> (round + 1);
    const bool keeps_upper = half > 0 && (thread & distance) != 0;
#pragma unroll
    for (int i = 0; i < COUNT / 2; ++i) {
      if (i > 0 && i >= half) continue;
      const float lower = values[i];
      const float upper = values[i + half];
      values[i] =
          (keeps_upper ? upper : lower) + shuffle_xor<LANES>(keeps_upper ? lower : upper, distance);
    }
    index += keeps_upper ? half : 0;
  }
  if (thread % LANES < VALUES)
    table[thread / LANES][(index / N * STRIP_PACKS + thread % STRIP_PACKS) * N + index % N] =
        values[0];
  __syncthreads();
  const int column = first + thread % (STRIP_PACKS * N);
  auto* target = thread < STRIP_PACKS * N ? operands.column_sums[0]
                                          : operands.column_sums[Op::COLUMN_SUMS - 1];
  if (thread >= VALUES || column >= operands.width || target == nullptr) return;
  float total = 0;
#pragma unroll 4
  for (int warp = 0; warp < threads / LANES; ++warp) total += table[warp][thread];
  target[column] = ColumnOf<T, Op>(total);
}

/// The first `strips` blocks sum columns. A row is whole warps, with a thread for each pack.
template <class T, class Op, int LANES>
__global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    few_rows(const RowOperands<T, Op> operands, const Op op, int strips) {
  if constexpr (Op::COLUMN_SUMS > 0) {
    if (blockIdx.x < strips) return sum_strip<T, Op, LANES>(operands, op);
  }
  const int index = (blockIdx.x - strips) * blockDim.y + threadIdx.y;
  OnePack<T, Op> pack(operands, index, threadIdx.x);
  SumOfWarps<LANES> reducer;
  Row<T, Op, decltype(pack), decltype(reducer)> row{operands, pack, reducer, index,
                                                    static_cast<int>(threadIdx.x)};
  op(row);
}

}  // namespace flbench::gpu

// SPDX-License-Identifier: Apache-2.0
// The second stage of a reduction over rows. It adds the blocks' fp32 partial sums in a fixed
// order, so the result is deterministic, and rounds once.
#pragma once

#include <algorithm>

#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/row_operator.h"

namespace flbench::gpu {

/// [count, COLUMN_SUMS, pitch], where the pitch lets every row be read 16 bytes at a time.
template <class Op>
struct Partials {
  Partials(const KernelCall& call, int count)
      : count(count), pitch(ceil_div(call.inputs[0].sizes[1], 4) * 4) {
    if (Op::COLUMN_SUMS > 0) data = static_cast<float*>(call.workspace(bytes()));
  }

  size_t bytes() const { return count * Op::COLUMN_SUMS * pitch * sizeof(float); }

  __device__ float* row(int index, int sum) const {
    return data + (index * Op::COLUMN_SUMS + sum) * pitch;
  }

  float* data = nullptr;
  int count;
  int64_t pitch;
};

constexpr int REDUCE_THREADS = 256;
/// Loads that a thread has in flight.
constexpr int REDUCE_UNROLL = 9;

/// Threads take four columns each along x, and divide the partials along y.
template <class T, class Op>
__global__ void __launch_bounds__(REDUCE_THREADS)
    add_partials(const RowOperands<T, Op> operands, const Partials<Op> partials) {
  __shared__ float4 table[REDUCE_THREADS];
  const int sum = blockIdx.x % Op::COLUMN_SUMS;
  const int64_t first = int64_t{blockIdx.x / Op::COLUMN_SUMS} * blockDim.x * 4;
  const int64_t column = first + threadIdx.x * 4;
  float4 total{};
  grid_dependency_wait();
  for (int base = threadIdx.y; column < operands.width && base < partials.count;
       base += REDUCE_UNROLL * blockDim.y) {
    float4 parts[REDUCE_UNROLL] = {};
#pragma unroll
    for (int k = 0; k < REDUCE_UNROLL; ++k) {
      const int index = base + k * blockDim.y;
      if (index < partials.count)
        parts[k] = *reinterpret_cast<float4*>(partials.row(index, sum) + column);
    }
#pragma unroll
    for (const float4& part : parts) {
      total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
    }
  }
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  table[thread] = total;
  __syncthreads();
  auto* target = sum == 0 ? operands.column_sums[0] : operands.column_sums[Op::COLUMN_SUMS - 1];
  for (int c = thread; target != nullptr && c < blockDim.x * 4 && first + c < operands.width;
       c += REDUCE_THREADS) {
    float all = 0;
#pragma unroll 8
    for (int y = 0; y < blockDim.y; ++y) all += reinterpret_cast<float*>(table + y * blockDim.x)[c];
    target[first + c] = ColumnOf<T, Op>(all);
  }
}

template <class T, class Op>
bool wants_sums(const RowOperands<T, Op>& operands) {
  return std::any_of(operands.column_sums, operands.column_sums + Op::COLUMN_SUMS,
                     [](const void* target) { return target != nullptr; });
}

/// Launches the second stage after the kernel that gave `result`, if any of its sums is wanted.
template <class T, class Op>
KernelResult finish_sums(const KernelCall& call, KernelResult result,
                         const RowOperands<T, Op>& operands, const Partials<Op>& partials) {
  static_assert(Op::COLUMN_SUMS <= 2);
  if constexpr (Op::COLUMN_SUMS > 0) {
    if (result.code != KernelResult::Ran || !wants_sums(operands)) return result;
    const int y = power_of_two_from(ceil_div(partials.count, REDUCE_UNROLL), REDUCE_THREADS / 4);
    const BlockShape shape{dim3(REDUCE_THREADS / y, y), 0, 1, has_clusters(call)};
    return launch_shaped(call, result.text, add_partials<T, Op>,
                         ceil_div(operands.width, shape.threads.x * 4) * Op::COLUMN_SUMS, shape,
                         operands, partials);
  } else {
    return result;
  }
}

}  // namespace flbench::gpu

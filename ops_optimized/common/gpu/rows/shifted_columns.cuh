// SPDX-License-Identifier: Apache-2.0
// Rows of odd width start at every offset from a 16-byte boundary, so a pack of a row seldom meets
// a whole pack of the weights. One copy of them at each offset lets every row load whole packs.
#pragma once

#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/common/row_operator.h"

namespace flbench::gpu {

constexpr int SHIFTING_THREADS = 256;

/// Each column has N copies, `stride` apart, which is one more than a whole number of packs.
template <class T, class Op>
__global__ void __launch_bounds__(SHIFTING_THREADS)
    shift_columns(const RowOperands<T, Op> operands, T* copies, int64_t stride) {
  constexpr int N = PACK_SIZE<T>;
  const int64_t position = int64_t{blockIdx.x} * SHIFTING_THREADS + threadIdx.x;
#pragma unroll
  for (int c = 0; c < Op::COLUMNS; ++c) {
    if (operands.columns[c] == nullptr || position >= operands.width) continue;
    const T value = operands.columns[c][position];
#pragma unroll
    for (int k = 0; k < N; ++k) copies[(c * N + k) * stride + position] = value;
  }
}

/// Makes the copies, and points `operands` at them.
template <class T, class Op>
KernelResult use_shifted_columns(const KernelCall& call, RowOperands<T, Op>& operands) {
  constexpr int N = PACK_SIZE<T>;
  const int64_t stride = ceil_div(operands.width, N) * N + 1;
  T* copies = static_cast<T*>(call.workspace(Op::COLUMNS * N * stride * sizeof(T)));
  const KernelResult result =
      launch(call, "", shift_columns<T, Op>, ceil_div(operands.width, SHIFTING_THREADS),
             SHIFTING_THREADS, operands, copies, stride);
  for (int c = 0; c < Op::COLUMNS; ++c) {
    if (operands.columns[c] != nullptr) operands.columns[c] = copies + c * N * stride;
  }
  operands.shift_stride = stride;
  return result;
}

}  // namespace flbench::gpu

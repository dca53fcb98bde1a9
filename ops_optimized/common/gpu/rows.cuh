// SPDX-License-Identifier: Apache-2.0
// The GPU skeleton of every row operator: it picks a way to walk the rows (row_access.cuh) and the
// block's shape. An operator supplies its mathematics:
//
//   template <class Math> struct Op {
//     static constexpr int INPUTS = ...;
//     static constexpr float PADDING = ...;  // an input value that changes no reduction
//     template <class Row> __device__ void operator()(Row& row) const;
//   };
#pragma once

#include <algorithm>

#include "ops_optimized/common/gpu/math.cuh"
#include "ops_optimized/common/gpu/row_access.cuh"

namespace flbench::gpu {
namespace rows_detail {

/// Short rows share a block of this many threads.
constexpr int SHARED_BLOCK_THREADS = 128;
/// Positions in a contiguous row are 32-bit.
constexpr int64_t MAX_WIDTH = int64_t{1} << 30;

template <class Row, class T, class Op>
__global__ void __launch_bounds__(MAX_BLOCK_THREADS) row_kernel(RowOperands<T, Op> operands) {
  Row row(operands);
  Op{}(row);
}

inline int power_of_two_from(int64_t value, int limit) {
  int power = 1;
  while (power < value && power < limit) power *= 2;
  return power;
}

/// Starts the resident kernel with the fewest packs per thread that suit the width.
template <bool ALIGNED, int LANES, int PACKS = 1, class T, class Op>
KernelResult start_resident(const KernelCall& call, const RowOperands<T, Op>& operands,
                            int64_t packs) {
  // Threads take more packs, and so keep more loads in flight, before a row takes more threads.
  // Several small blocks to a multiprocessor also let one's loads overlap another's reduction.
  constexpr int MAX_PACKS = 8 / Op::INPUTS;  // half of a thread's 64 registers
  constexpr int THREAD_LIMIT = 2 * PACKS > MAX_PACKS    ? MAX_BLOCK_THREADS
                               : PACKS * Op::INPUTS < 4 ? 16
                                                        : 256;
  const int64_t threads = ceil_div(packs, PACKS);
  if (threads > THREAD_LIMIT) {
    if constexpr (2 * PACKS <= MAX_PACKS) {
      return start_resident<ALIGNED, LANES, 2 * PACKS>(call, operands, packs);
    } else {
      return launch(call, "rows_streamed", row_kernel<StreamedRow<T, Op, LANES>, T, Op>,
                    operands.outer, MAX_BLOCK_THREADS, operands);
    }
  }
  dim3 block(ceil_div(threads, LANES) * LANES);
  if (threads <= LANES) {
    block.x = power_of_two_from(threads, LANES);
    block.y = SHARED_BLOCK_THREADS / block.x;
  }
  return launch(call, "rows_in_registers",
                row_kernel<ResidentRow<T, Op, ALIGNED, PACKS, LANES>, T, Op>,
                ceil_div(operands.outer, block.y), block, operands);
}

template <int LANES, class T, class Op>
KernelResult start_strided(const KernelCall& call, const RowOperands<T, Op>& operands) {
  constexpr int ELEMENTS_PER_THREAD = 16;
  const int64_t rows = operands.outer * operands.inner;
  dim3 block(power_of_two_from(operands.inner, LANES));
  block.y = power_of_two_from(operands.width / ELEMENTS_PER_THREAD, MAX_BLOCK_THREADS / block.x);
  block.x = std::max(block.x, SHARED_BLOCK_THREADS / block.y);
  return launch(call, "rows_strided", row_kernel<StridedRow<T, Op>, T, Op>, ceil_div(rows, block.x),
                block, operands);
}

}  // namespace rows_detail

/// Runs `Operator` on each row of contiguous [outer, width, inner] operands.
template <template <class> class Operator, int LANES = FLBENCH_GPU_LANES>
KernelResult rows(const KernelCall& call) {
  return dispatch_float(call, [&](auto tag) {
    using namespace rows_detail;
    using T = typename decltype(tag)::Type;
    using Op = Operator<Math<T>>;
    constexpr int N = PACK_SIZE<T>;
    const TensorView& out = call.outputs[0];
    RowOperands<T, Op> operands{{}, out.as<T>(), out.sizes[0], out.sizes[1], out.sizes[2]};
    for (int i = 0; i < Op::INPUTS; ++i) operands.in[i] = call.inputs[i].as<T>();

    if (operands.inner > 1) return start_strided<LANES>(call, operands);
    if (operands.width > MAX_WIDTH) return declined("a row has more than 2^30 elements");
    const bool aligned = operands.width % N == 0 && call.all_operands([](const TensorView& view) {
      return misalignment(view.as<T>()) == 0;
    });
    return aligned
               ? start_resident<true, LANES>(call, operands, operands.width / N)
               : start_resident<false, LANES>(call, operands, ceil_div(operands.width + N - 1, N));
  });
}

}  // namespace flbench::gpu

// SPDX-License-Identifier: Apache-2.0
// Ragged TMA, for variable-length sequences: a box is clipped at the end of a span of rows, as it
// would be at the end of a tensor. A span is one batch entry, or any range of a packed tensor's
// rows.
//
// TMA clips only at a dimension's end. So a packed tensor's map claims 2^30 rows, and a span is
// addressed as the last of them. A fourth coordinate then moves on by whole rows to the span's end,
// and a fifth moves back by 2^30 rows, through an address that wraps around at 2^64.
#pragma once

#include "ops_optimized/common/gpu/hopper/tma.cuh"

namespace flbench::gpu::hopper {

struct Span {
  static constexpr int ROWS = 1 << 30;
  /// A packed tensor's row stride must be less than this.
  static constexpr int64_t ROW_BYTES_LIMIT = int64_t{1} << 34;

  __device__ static Span batch(int index) { return {0, index, 0}; }
  __device__ static Span ragged(int first, int count) {
    return {ROWS - count, first + count, ROWS};
  }

  int first_row, fourth, fifth;
};

CUtensorMap batched_tensor_map(const Layout& layout, int64_t batches, int64_t batch_stride,
                               int box_rows);
CUtensorMap ragged_tensor_map(const Layout& layout, int box_rows);

/// `at.row` counts from the span's first row, and must not be negative.
__device__ inline void tma_load(void* shared, const CUtensorMap& map, Span span, BoxCoord at,
                                Mbarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(at.column), "r"(span.first_row + at.row), "r"(at.plane), "r"(span.fourth),
      "r"(span.fifth), "r"(barrier.address())
      : "memory");
}

/// Brings a box into L2.
__device__ inline void tma_prefetch(const CUtensorMap& map, Span span, BoxCoord at) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map),
               "r"(at.column), "r"(span.first_row + at.row), "r"(at.plane), "r"(span.fourth),
               "r"(span.fifth));
}

__device__ inline void tma_store(const void* shared, const CUtensorMap& map, Span span,
                                 BoxCoord at) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4, %5}], [%6]; "
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.column), "r"(span.first_row + at.row), "r"(at.plane), "r"(span.fourth),
      "r"(span.fifth), "r"(shared_address(shared))
      : "memory");
}

}  // namespace flbench::gpu::hopper

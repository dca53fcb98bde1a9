// SPDX-License-Identifier: Apache-2.0
// Merges the parts of a row by their log-sum-exp: first those of a block's warps, and then those of
// its splits. A cluster does that through distributed shared memory. Other splits go to global
// memory, for a second kernel.
#pragma once

#include "ops_optimized/attention/gpu/decode/problem.cuh"

namespace flbench::attention::split_kv {

/// Adds the sink, normalizes four channels of a row, and writes them.
template <class T>
__device__ void write_result(const Problem& p, int batch, int key_head, int row, int column,
                             RowTotal total, float4 sums) {
  const int query = row / p.group;
  const int head = key_head * p.group + row - query * p.group;
  float factor = total.merge(RowTotal::of_sink(sink_of(p.logits, head))).x;
  factor *= total.reciprocal();
  *reinterpret_cast<uint2*>(p.out.at<T>(batch, head, query) + column) = {
      gpu::rounded_pair<T>(sums.x * factor, sums.y * factor),
      gpu::rounded_pair<T>(sums.z * factor, sums.w * factor)};
  if (column == 0 && p.lse != nullptr)
    p.lse[(int64_t{batch} * p.q.heads + head) * p.q.rows + query] = total.lse();
}

/// Four channels of a row, merged from parts by their log-sum-exp.
struct Merged {
  __device__ void add(RowTotal part, float4 four) {
    const float2 factors = total.merge(part);
    sums = {sums.x * factors.x + four.x * factors.y, sums.y * factors.x + four.y * factors.y,
            sums.z * factors.x + four.z * factors.y, sums.w * factors.x + four.w * factors.y};
  }

  RowTotal total{-FLT_MAX, 0};
  float4 sums{};
};

/// A warp's unnormalized row. Its size keeps eight of them on different banks.
template <int HEAD_DIM>
struct alignas(32) ResultRow {
  __device__ float4& four(int column) { return reinterpret_cast<float4&>(sums[column]); }

  float sums[HEAD_DIM];
  RowTotal total, block_total;
};

/// Each thread takes four channels of some rows.
template <class T, int HEAD_DIM>
struct Epilogue {
  static constexpr int ALONG = HEAD_DIM / 4;

  __device__ void run(int split, SplitRange splits) const {
#pragma unroll 1
    for (int row = threadIdx.x / ALONG; row < rows && column() < p.v.width;
         row += blockDim.x / ALONG) {
      Merged merged;
#pragma unroll 4
      for (int from = row; from < plan.warps * WARP_ROWS; from += plan.row_warps * WARP_ROWS)
        merged.add(results[from].total, results[from].four(column()));
      if (splits.count == 1) {
        write(row, merged);
      } else if (plan.is_clustered) {
        results[row].four(column()) = merged.sums;
        if (column() == 0) results[row].block_total = merged.total;
      } else {
        float* partial = plan.partial(p, split, key_head, first_row + row);
        reinterpret_cast<float4&>(partial[column()]) = merged.sums;
        if (column() == 0) reinterpret_cast<RowTotal&>(partial[p.v.width]) = merged.total;
      }
    }
    if (plan.is_clustered) merge_cluster(split - splits.first);
  }

  __device__ static int column() { return threadIdx.x % ALONG * 4; }

  __device__ void write(int row, const Merged& merged) const {
    write_result<T>(p, batch, key_head, first_row + row, column(), merged.total, merged.sums);
  }

  __device__ void merge_cluster([[maybe_unused]] int rank) const {
#if FLBENCH_GPU_HOPPER_PTX
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#pragma unroll 1
    for (int row = rank + threadIdx.x / ALONG * plan.splits; row < rows && column() < p.v.width;
         row += blockDim.x / ALONG * plan.splits) {
      RowTotal totals[MAX_CLUSTER];
      float4 fours[MAX_CLUSTER];
#pragma unroll
      for (int i = 0; i < MAX_CLUSTER; ++i) {
        auto* part = static_cast<ResultRow<HEAD_DIM>*>(
            __cluster_map_shared_rank(results + row, min(i, plan.splits - 1)));
        totals[i] = part->block_total;
        fours[i] = part->four(column());
      }
      Merged merged;
#pragma unroll
      for (int i = 0; i < MAX_CLUSTER; ++i) {
        if (i < plan.splits) merged.add(totals[i], fours[i]);
      }
      write(row, merged);
    }
    // No block may end while another reads from it.
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
  }

  const Problem& p;
  const Plan& plan;
  int batch, key_head, first_row, rows;
  ResultRow<HEAD_DIM>* results;
};

}  // namespace flbench::attention::split_kv

// SPDX-License-Identifier: Apache-2.0
// The Hopper backward's workspace, and its preprocess and postprocess kernels. The first computes
// delta and clears the fp32 accumulator of dq, and the second converts that to dq. Both are bound
// by memory.
#pragma once

#include "ops_optimized/attention/gpu/tma_tile.cuh"

namespace flbench::attention {

template <int QUERIES>
struct Statistics {
  /// -lse in base 2. It is -inf for an absent or fully masked query, whose probabilities are then
  /// 0.
  float shift[QUERIES];
  /// The sum of dout * out.
  float delta[QUERIES];
};

/// Tiles are numbered by batch entry and head, then by slot.
template <int QUERIES, int HEAD_DIM>
struct Workspace {
  static constexpr int THREADS = 256;

  Workspace(const KernelCall& call, const Attention& p)
      : slots_per_head(slots().count(p)),
        tiles(p.batches * p.q.heads * slots_per_head),
        statistics(static_cast<Statistics<QUERIES>*>(call.workspace(sizeof(*statistics) * tiles))),
        dq_accum(static_cast<float*>(call.workspace(sizeof(float) * tiles * QUERIES * HEAD_DIM))) {}

  __host__ __device__ static TileSlots slots() { return {Side::Queries, QUERIES}; }

  /// The accumulator of dq for 16 rows, from a column on, in Epilogue::reduce_add()'s layout.
  __device__ float* dq_accum_at(int tile, int row, int column) const {
    return dq_accum + (int64_t{tile} * QUERIES + row) * HEAD_DIM + column * WARP_ROWS;
  }

  __device__ Tile tile_at(const Attention& p, int tile, int& head) const {
    head = tile / slots_per_head % p.q.heads;
    return slots().tile(p, tile / slots_per_head / p.q.heads, tile % slots_per_head);
  }

  int slots_per_head, tiles;
  Statistics<QUERIES>* statistics;
  float* dq_accum;
};

template <class T>
struct alignas(16) Eight {
  T values[8];
};

/// A block takes one tile, with eight threads for each query.
template <class T, int QUERIES, int HEAD_DIM>
__global__ void preprocess_kernel(const Attention p, const Workspace<QUERIES, HEAD_DIM> workspace) {
  int head;
  const Tile tile = workspace.tile_at(p, blockIdx.x, head);
  const Sequence& s = tile.sequence;
  if (tile.first >= s.queries) return;
  float deltas[QUERIES * 8 / workspace.THREADS] = {};
#pragma unroll
  for (int i = 0; i < QUERIES * 8 / workspace.THREADS; ++i) {
    const int row =
        s.q_row + min(tile.first + int(i * workspace.THREADS + threadIdx.x) / 8, s.queries - 1);
#pragma unroll
    for (int first = 0; first < HEAD_DIM; first += 64) {
      const int c = first + threadIdx.x % 8 * 8;
      if (c >= p.v.width) continue;
      const auto out = *reinterpret_cast<const Eight<T>*>(p.out.at<T>(s.batch, head, row) + c);
      const auto dout = *reinterpret_cast<const Eight<T>*>(p.dout.at<T>(s.batch, head, row) + c);
#pragma unroll
      for (int e = 0; e < 8; ++e) deltas[i] += float(out.values[e]) * float(dout.values[e]);
    }
  }
  auto* dq_accum = reinterpret_cast<float4*>(workspace.dq_accum_at(blockIdx.x, 0, 0));
#pragma unroll
  for (int i = 0; i < QUERIES * HEAD_DIM / 4; i += workspace.THREADS)
    dq_accum[i + threadIdx.x] = {};
#pragma unroll
  for (int i = 0; i < QUERIES * 8 / workspace.THREADS; ++i) {
    for (int distance = 1; distance < 8; distance *= 2)
      deltas[i] += __shfl_xor_sync(~0U, deltas[i], distance);
    if (threadIdx.x % 8 != 0) continue;
    const int own = (i * workspace.THREADS + threadIdx.x) / 8;
    const int query = tile.first + own;
    const float lse = query < s.queries ? p.lse[p.place(s, head, query)] : -INFINITY;
    workspace.statistics[blockIdx.x].shift[own] = lse == -INFINITY ? lse : -lse * LOG2_E;
    workspace.statistics[blockIdx.x].delta[own] = lse == -INFINITY ? 0 : deltas[i];
  }
}

/// Scales and rounds the accumulator into dq, the latest tiles first, since L2 may still hold
/// those. A thread takes what four lanes added: eight channels of two rows.
template <class T, int QUERIES, int HEAD_DIM>
__global__ void postprocess_kernel(const Attention p,
                                   const Workspace<QUERIES, HEAD_DIM> workspace) {
  const int index = workspace.tiles - 1 - blockIdx.x;
  int head;
  const Tile tile = workspace.tile_at(p, index, head);
  const Sequence& s = tile.sequence;
#pragma unroll
  for (int first = 0; first < QUERIES / 2 * HEAD_DIM / 8; first += workspace.THREADS) {
    const int column = (first + threadIdx.x) % (HEAD_DIM / 8) * 8;
    const int pair = (first + threadIdx.x) / (HEAD_DIM / 8);
    const int query = tile.first + pair / 8 * WARP_ROWS + pair % 8;
    if (column >= p.q.width || query >= s.queries) continue;
    const auto* dq_accum =
        reinterpret_cast<const float4*>(workspace.dq_accum_at(index, pair / 8 * WARP_ROWS, column));
    uint32_t upper[4], lower[4];
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
      const float4 four = dq_accum[pair % 8 * 4 + lane];
      upper[lane] = gpu::rounded_pair<T>(four.x * p.scale, four.y * p.scale);
      lower[lane] = gpu::rounded_pair<T>(four.z * p.scale, four.w * p.scale);
    }
    const auto put = [&](int row, const uint32_t(&pairs)[4]) {
      *reinterpret_cast<uint4*>(p.dq.at<T>(s.batch, head, s.q_row + row) + column) = {
          pairs[0], pairs[1], pairs[2], pairs[3]};
    };
    put(query, upper);
    if (query + 8 < s.queries) put(query + 8, lower);
  }
}

}  // namespace flbench::attention

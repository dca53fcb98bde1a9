// SPDX-License-Identifier: Apache-2.0
// What the Hopper backward keeps for each tile of queries, and the kernels that run before and
// after it. Their bound is memory.
#pragma once

#include "ops_optimized/attention/gpu/boxes.cuh"

namespace flbench::attention {

template <int QUERIES>
struct Statistics {
  /// -lse in base 2. It is -inf for a query that is absent or sees nothing, whose weights are then
  /// 0.
  float shift[QUERIES];
  /// The sum of dout * out.
  float delta[QUERIES];
};

/// Tiles are numbered by plane, then by slot.
template <int QUERIES, int WIDTH>
struct Ledger {
  static constexpr int THREADS = 256;

  Ledger(const KernelCall& call, const Attention& p)
      : each(slots().count(p)),
        tiles(p.batches * p.q.heads * each),
        statistics(static_cast<Statistics<QUERIES>*>(call.workspace(sizeof(*statistics) * tiles))),
        totals(static_cast<float*>(call.workspace(sizeof(float) * tiles * QUERIES * WIDTH))) {}

  __host__ __device__ static Slots slots() { return {Side::Queries, QUERIES}; }

  /// The fp32 sums of dq for 16 rows, from a column on, as Tray::add() wants them.
  __device__ float* totals_at(int tile, int row, int column) const {
    return totals + (int64_t{tile} * QUERIES + row) * WIDTH + column * WARP_ROWS;
  }

  __device__ Tile tile_at(const Attention& p, int tile, int& head) const {
    head = tile / each % p.q.heads;
    return slots().tile(p, tile / each / p.q.heads, tile % each);
  }

  int each, tiles;
  Statistics<QUERIES>* statistics;
  float* totals;
};

template <class T>
struct alignas(16) Eight {
  T values[8];
};

/// A block for each tile, and eight threads for each query. It also clears the totals.
template <class T, int QUERIES, int WIDTH>
__global__ void open_ledger(const Attention p, const Ledger<QUERIES, WIDTH> ledger) {
  int head;
  const Tile tile = ledger.tile_at(p, blockIdx.x, head);
  const Sequence& s = tile.sequence;
  if (tile.first >= s.queries) return;
  float deltas[QUERIES * 8 / ledger.THREADS] = {};
#pragma unroll
  for (int i = 0; i < QUERIES * 8 / ledger.THREADS; ++i) {
    const int row =
        s.q_row + min(tile.first + int(i * ledger.THREADS + threadIdx.x) / 8, s.queries - 1);
#pragma unroll
    for (int first = 0; first < WIDTH; first += 64) {
      const int c = first + threadIdx.x % 8 * 8;
      if (c >= p.v.width) continue;
      const auto out = *reinterpret_cast<const Eight<T>*>(p.out.at<T>(s.batch, head, row) + c);
      const auto dout = *reinterpret_cast<const Eight<T>*>(p.dout.at<T>(s.batch, head, row) + c);
#pragma unroll
      for (int e = 0; e < 8; ++e) deltas[i] += float(out.values[e]) * float(dout.values[e]);
    }
  }
  auto* totals = reinterpret_cast<float4*>(ledger.totals_at(blockIdx.x, 0, 0));
#pragma unroll
  for (int i = 0; i < QUERIES * WIDTH / 4; i += ledger.THREADS) totals[i + threadIdx.x] = {};
#pragma unroll
  for (int i = 0; i < QUERIES * 8 / ledger.THREADS; ++i) {
    for (int distance = 1; distance < 8; distance *= 2)
      deltas[i] += __shfl_xor_sync(~0U, deltas[i], distance);
    if (threadIdx.x % 8 != 0) continue;
    const int own = (i * ledger.THREADS + threadIdx.x) / 8;
    const int query = tile.first + own;
    const float lse = query < s.queries ? p.lse[p.place(s, head, query)] : -INFINITY;
    ledger.statistics[blockIdx.x].shift[own] = lse == -INFINITY ? lse : -lse * LOG2_E;
    ledger.statistics[blockIdx.x].delta[own] = lse == -INFINITY ? 0 : deltas[i];
  }
}

/// Scales and rounds the totals into dq, the latest first, since L2 may still hold those. A thread
/// takes what four lanes added: eight channels of two rows.
template <class T, int QUERIES, int WIDTH>
__global__ void close_ledger(const Attention p, const Ledger<QUERIES, WIDTH> ledger) {
  const int index = ledger.tiles - 1 - blockIdx.x;
  int head;
  const Tile tile = ledger.tile_at(p, index, head);
  const Sequence& s = tile.sequence;
#pragma unroll
  for (int first = 0; first < QUERIES / 2 * WIDTH / 8; first += ledger.THREADS) {
    const int column = (first + threadIdx.x) % (WIDTH / 8) * 8;
    const int pair = (first + threadIdx.x) / (WIDTH / 8);
    const int query = tile.first + pair / 8 * WARP_ROWS + pair % 8;
    if (column >= p.q.width || query >= s.queries) continue;
    const auto* totals =
        reinterpret_cast<const float4*>(ledger.totals_at(index, pair / 8 * WARP_ROWS, column));
    uint32_t upper[4], lower[4];
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
      const float4 four = totals[pair % 8 * 4 + lane];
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

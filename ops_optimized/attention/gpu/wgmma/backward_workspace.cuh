// SPDX-License-Identifier: Apache-2.0
// The Hopper backward's workspace, and its preprocess and postprocess kernels. The first computes
// each query's statistics and clears the fp32 accumulators, and the second converts those to the
// gradients. Both are bound by memory.
#pragma once

#include "ops_optimized/attention/gpu/wgmma/operands.cuh"

namespace flbench::attention::backward {

/// A probability is exp2((logit - row_max) * log2(e) + shift).
template <int QUERIES>
struct Statistics {
  /// -lse in base 2. It is -inf for an absent or fully masked query, whose probabilities are then
  /// 0.
  float shift[QUERIES];
  /// The sum of dout * out.
  float delta[QUERIES];
  /// 0, unless a bias has made the lse coarse. `shift` is then of the sum alone.
  float row_max[QUERIES];
};

/// Tiles of one side's rows, numbered by batch entry and head, then by slot.
struct TileRange {
  __device__ Tile at(const Attention& p, int tile, int& head) const {
    const unsigned plane = tile / static_cast<unsigned>(slots_per_head);
    head = plane % heads;
    return slots.tile(p, plane / heads, tile - plane * slots_per_head);
  }

  /// The tile that has a row of a sequence.
  __device__ int index_of(const Attention& p, const Tile& of, int head, int row) const {
    return (of.sequence.batch * heads + head) * slots_per_head + slots.first_of(p, of.index) +
           row / slots.size;
  }

  TileSlots slots;
  int slots_per_head, heads, count;
};

/// Its accumulators are tiles of `ROWS` by `COLUMNS`: dq's, and then dk's and dv's if several
/// blocks add to those.
template <int ROWS, int COLUMNS>
struct Workspace {
  static constexpr int THREADS = 256;

  Workspace(const KernelCall& call, const Attention& p, bool accumulates_keys, bool has_one_writer)
      : queries(range(p, Side::Queries, true)),
        keys(range(p, Side::Keys, accumulates_keys)),
        has_one_writer(has_one_writer),
        accumulators(static_cast<float*>(call.workspace(sizeof(float) * tiles() * ROWS * COLUMNS +
                                                        sizeof(*statistics) * queries.count))),
        statistics(reinterpret_cast<Statistics<ROWS>*>(accumulators +
                                                       int64_t{tiles()} * ROWS * COLUMNS)) {}

  __host__ __device__ int tiles() const { return queries.count + 2 * keys.count; }

  /// The accumulator of 16 rows, from a column on, in WarpStore::reduce_add()'s layout.
  __device__ float* at(int tile, int row, int column) const {
    return accumulators + (int64_t{tile} * ROWS + row) * COLUMNS + column * WARP_ROWS;
  }

  TileRange queries, keys;
  bool has_one_writer;  ///< Each tile of dq is written once, so none is cleared.
  float* accumulators;
  Statistics<ROWS>* statistics;

 private:
  static TileRange range(const Attention& p, Side side, bool is_used) {
    const TileSlots slots{side, ROWS};
    const int heads = side == Side::Queries ? p.q.heads : p.k.heads;
    return {slots, slots.count(p), heads, is_used ? p.batches * heads * slots.count(p) : 0};
  }
};

template <class T>
struct alignas(16) Eight {
  T values[8];
};

/// A block takes one tile, with eight threads for each query. `normalizers` may be null.
template <class T, int ROWS, int COLUMNS>
__global__ void preprocess_kernel(const Attention p, const Workspace<ROWS, COLUMNS> workspace,
                                  const Normalizer* normalizers) {
  constexpr int THREADS = workspace.THREADS;
  gpu::grid_dependency_wait();
  gpu::launch_dependents();
  const auto clear = [&](int rows) {
    auto* accumulator = reinterpret_cast<float4*>(workspace.at(blockIdx.x, 0, 0));
    for (int i = threadIdx.x; i < rows * COLUMNS / 4; i += THREADS) accumulator[i] = {};
  };
  if (blockIdx.x >= workspace.queries.count) return clear(ROWS);
  int head;
  const Tile tile = workspace.queries.at(p, blockIdx.x, head);
  const Sequence& s = tile.sequence;
  if (tile.first >= s.queries) return;
  float deltas[ROWS * 8 / THREADS] = {}, lses[ROWS * 8 / THREADS];
#pragma unroll
  for (int i = 0; i < ROWS * 8 / THREADS; ++i) {
    const int query = min(tile.first + int(i * THREADS + threadIdx.x) / 8, s.queries - 1);
    const int row = s.q_row + query;
    lses[i] = p.lse[p.place(s, head, query)];
#pragma unroll
    for (int first = 0; first < COLUMNS; first += 64) {
      const int c = first + threadIdx.x % 8 * 8;
      const int inside = min(c, p.v.width - 8);
      const auto out = *reinterpret_cast<const Eight<T>*>(p.out.at<T>(s.batch, head, row) + inside);
      const auto dout =
          *reinterpret_cast<const Eight<T>*>(p.dout.at<T>(s.batch, head, row) + inside);
      float sum = 0;
#pragma unroll
      for (int e = 0; e < 8; ++e) sum += float(out.values[e]) * float(dout.values[e]);
      deltas[i] += c == inside ? sum : 0;
    }
  }
  if (!workspace.has_one_writer)
    clear(min(ROWS, tiles_in(s.queries - tile.first, WARP_ROWS) * WARP_ROWS));
  Statistics<ROWS>& statistics = workspace.statistics[blockIdx.x];
#pragma unroll
  for (int i = 0; i < ROWS * 8 / THREADS; ++i) {
    for (int distance = 1; distance < 8; distance *= 2)
      deltas[i] += __shfl_xor_sync(~0U, deltas[i], distance);
    if (threadIdx.x % 8 != 0) continue;
    const int own = (i * THREADS + threadIdx.x) / 8;
    const bool is_inside = tile.first + own < s.queries;
    const int64_t place = p.place(s, head, tile.first + own);
    const float lse = is_inside ? lses[i] : -INFINITY;
    const Normalizer normalizer = normalizers != nullptr && is_coarse(lse)
                                      ? normalizers[place]
                                      : Normalizer{0, lse == -INFINITY ? INFINITY : lse * LOG2_E};
    const float delta = lse == -INFINITY ? 0 : deltas[i];
    statistics.shift[own] = -normalizer.log2_total;
    statistics.delta[own] = delta;
    statistics.row_max[own] = normalizer.row_max;
    if (p.dsinks != nullptr && is_inside)
      p.dsinks[place] = delta == 0 ? 0 : -normalizer.probability(sink_of(p.logits, head)) * delta;
  }
}

/// Scales and rounds the accumulators, the latest tiles first, since L2 may still hold those. A
/// thread takes what four lanes added: eight channels of two rows.
template <class T, int ROWS, int COLUMNS>
__global__ void postprocess_kernel(const __grid_constant__ Attention p,
                                   const Workspace<ROWS, COLUMNS> workspace) {
  const int index = workspace.tiles() - 1 - blockIdx.x;
  const int of_keys = index - workspace.queries.count;
  const bool is_dv = of_keys >= workspace.keys.count;
  int head;
  const Tile tile = of_keys < 0
                        ? workspace.queries.at(p, index, head)
                        : workspace.keys.at(p, of_keys - (is_dv ? workspace.keys.count : 0), head);
  const Sequence& s = tile.sequence;
  const Rows& target = of_keys < 0 ? p.dq : is_dv ? p.dv : p.dk;
  const int rows = min(ROWS, (of_keys < 0 ? s.queries : s.keys) - tile.first);
  T* const results = target.at<T>(s.batch, head, (of_keys < 0 ? s.q_row : s.k_row) + tile.first);
  const float scale = is_dv ? p.dropout.gain : p.scale;
  gpu::grid_dependency_wait();
#pragma unroll
  for (int first = 0; first < ROWS / 2 * COLUMNS / 8; first += workspace.THREADS) {
    const int column = (first + threadIdx.x) % (COLUMNS / 8) * 8;
    const int pair = (first + threadIdx.x) / (COLUMNS / 8);
    const int row = pair / 8 * WARP_ROWS + pair % 8;
    if (column >= target.width || row >= rows) continue;
    const auto* accumulator =
        reinterpret_cast<const float4*>(workspace.at(index, pair / 8 * WARP_ROWS, column));
    uint32_t upper[4], lower[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float4 four = accumulator[pair % 8 * 4 + i];
      upper[i] = gpu::rounded_pair<T>(four.x * scale, four.y * scale);
      lower[i] = gpu::rounded_pair<T>(four.z * scale, four.w * scale);
    }
    const auto put = [&](int own, const uint32_t(&pairs)[4]) {
      *reinterpret_cast<uint4*>(results + own * target.row_stride + column) = {pairs[0], pairs[1],
                                                                               pairs[2], pairs[3]};
    };
    put(row, upper);
    if (row + 8 < rows) put(row + 8, lower);
  }
}

}  // namespace flbench::attention::backward

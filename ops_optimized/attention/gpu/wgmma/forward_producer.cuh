// SPDX-License-Identifier: Apache-2.0
// The Hopper forward's work tiles and shared memory, and the producer warp that fills those. It
// loads Q, K and V by TMA, and runs ahead into the next tiles.
#pragma once

#include "ops_optimized/attention/gpu/wgmma/band.cuh"
#include "ops_optimized/attention/gpu/wgmma/dropout.cuh"
#include "ops_optimized/attention/gpu/wgmma/mask_blocks.cuh"
#include "ops_optimized/attention/gpu/wgmma/tile_scheduler.cuh"

namespace flbench::attention::forward {

struct Params {
  CUtensorMap q, k, v, out;
  MaskBlocks mask;
  Attention p;
  TileScheduler scheduler;
  Divisor group;
};

struct WorkTile {
  Band band;  ///< From the first query and the first key.
  int steps;  ///< 0 marks the end.
  int rows;
  TileCoord queries;
  float* lse;
  float sink;
};

/// With what the mask and dropout need.
struct EditedWorkTile : WorkTile {
  MaskBlocks::Coord first;
  DropoutCoord dropout;
  StepMap map;
};

/// Narrower heads are padded with zeros. `EDITS` is edits_scores().
template <int HEAD_DIM_, int V_HEAD_DIM_, bool EDITS_>
struct SharedStorage {
  static constexpr int HEAD_DIM = HEAD_DIM_, V_HEAD_DIM = V_HEAD_DIM_;
  static constexpr bool EDITS = EDITS_;
  static constexpr int CONSUMERS = HEAD_DIM == 64 ? 3 : 2;
  /// Where registers have room for Q, holding it there saves shared-memory bandwidth.
  static constexpr bool Q_IN_REGISTERS = HEAD_DIM > 64 && HEAD_DIM <= 128;
  static constexpr int WARPS = 4 * CONSUMERS;
  static constexpr int THREADS = (CONSUMERS + 1) * WARPGROUP;
  static constexpr int KEYS = (EDITS ? HEAD_DIM : V_HEAD_DIM) > 128 ? 64 : 128;
  static constexpr int Q_STAGES = HEAD_DIM <= (EDITS ? 64 : 128) ? 2 : 1;
  static constexpr int STAGES = HEAD_DIM == 64 ? (EDITS ? 3 : 4) : 2;
  using Store = WarpStore<Q_IN_REGISTERS ? 2 : 1>;
  using Work = std::conditional_t<EDITS, EditedWorkTile, WorkTile>;
  using Queue = WorkQueue<Work, 4>;

  TmaTile<WARPGROUP_ROWS, HEAD_DIM> q[Q_STAGES][CONSUMERS];
  TmaTile<KEYS, HEAD_DIM> k[STAGES];
  TmaTile<KEYS, V_HEAD_DIM> v[STAGES];
  typename Store::Storage store[WARPS];
  char bias[CONSUMERS][EDITS ? KEYS / MASK_BLOCK * BOX64_BYTES : 8];
  Pipeline::Barriers q_barriers[Q_STAGES], k_barriers[STAGES], v_barriers[STAGES];
  Mbarrier bias_barriers[CONSUMERS];
  typename Queue::Storage work;
};

#if FLBENCH_GPU_WGMMA

/// The pipelines from the producer to the consumers.
template <class S>
struct Pipelines {
  __device__ explicit Pipelines(S& shared)
      : work(shared.work, S::WARPS * LANES),
        q(open_pipeline(shared.q_barriers, S::Q_STAGES, S::WARPS)),
        k(open_pipeline(shared.k_barriers, S::STAGES, S::WARPS)),
        v(open_pipeline(shared.v_barriers, S::STAGES, S::WARPS)) {
    if (S::EDITS && threadIdx.x < S::CONSUMERS) shared.bias_barriers[threadIdx.x].init(1);
    fence_proxy_async();
    __syncthreads();
  }

  typename S::Queue work;
  Pipeline q, k, v;
};

/// Fills in a work tile, and returns where its keys begin.
template <class S>
__device__ TileCoord describe(const Params& params, const Tile& tile, int head,
                              typename S::Work& work) {
  const Attention& p = params.p;
  const Sequence& s = tile.sequence;
  // Where three warpgroups do not divide a sequence, its first tile is the short one, since that
  // sees the fewest keys.
  const int size = params.scheduler.tile_size();
  constexpr int THREE = 3 * WARPGROUP_ROWS;
  const int spare = size == THREE ? tiles_in(s.queries, THREE) * THREE - s.queries : 0;
  const int shifted = tile.first - spare / WARPGROUP_ROWS * WARPGROUP_ROWS;
  const int query = max(shifted, 0);
  const int rows = min(shifted + size, s.queries) - query;
  const int end = s.key_end(query + rows - 1);
  int key = s.first_key(query);
  if (S::EDITS && params.mask.kind != MaskBlocks::NONE && key < end) key -= key % MASK_BLOCK;
  int steps = tiles_in(end - key, S::KEYS);
  if constexpr (S::EDITS) {
    steps = work.map.template fill<S::KEYS>(params.mask, {s.batch, head, query, key}, rows, steps);
    if (steps <= 0) work.map.keep_first();
  }
  // A tile that sees nothing takes one step, past the last key.
  if (steps <= 0) key = s.keys;
  if (lane() == 0) {
    static_cast<WorkTile&>(work) = {Band{s.low, s.high, UNLIMITED, s.keys}.from(query, key),
                                    max(steps, 1),
                                    rows,
                                    {span_of(p, s, Side::Queries), head, query},
                                    p.lse + p.place(s, head, query),
                                    sink_of(p.logits, head)};
    if constexpr (S::EDITS) {
      work.first = {s.batch, head, query, key};
      work.dropout = {p.seed != nullptr ? *p.seed : 0, p.plane(s, head), s.q_row + query, key};
    }
  }
  __syncwarp();
  return {span_of(p, s, Side::Keys), head / params.group, key};
}

/// Values are loaded one step behind their keys, as they are used.
template <class S>
__device__ void producer_loop(const Params& params, S& shared, Pipelines<S>& pipes) {
  TileCoord values{{}, -1, 0};
  const auto load_values = [&] {
    if (values.head < 0) return;
    produce(pipes.v, sizeof(shared.v[0]),
            [&](int stage, Mbarrier& full) { shared.v[stage].load(params.v, values, full); });
  };
  Tile tile;
  for (int index = params.scheduler.first_index(), head = 0;
       params.scheduler.template find<Side::Queries>(params.p, index, tile, head);) {
    typename S::Work& work = pipes.work.back();
    const TileCoord first = describe<S>(params, tile, head, work);
    pipes.work.push();
    for (int left = work.steps, step = 0; left > 0; --left, ++step) {
      if constexpr (S::EDITS) step = work.map.next(params.mask, step);
      const TileCoord keys{first.span, first.head, first.row + step * S::KEYS};
      produce(pipes.k, sizeof(shared.k[0]),
              [&](int stage, Mbarrier& full) { shared.k[stage].load(params.k, keys, full); });
      if (S::Q_STAGES == 1) load_values();
      if (left == work.steps) {
        const int parts = tiles_in(work.rows, WARPGROUP_ROWS);
        produce(pipes.q, parts * sizeof(shared.q[0][0]), [&](int stage, Mbarrier& full) {
          TileCoord at = work.queries;
#pragma unroll 1
          for (int i = 0; i < parts; ++i, at.row += WARPGROUP_ROWS)
            shared.q[stage][i].load(params.q, at, full);
        });
      }
      if (S::Q_STAGES > 1) load_values();
      values = keys;
    }
    index = params.scheduler.next_index(index);
  }
  if (WorkTile& end = pipes.work.back(); lane() == 0) end.steps = 0;
  pipes.work.push();
  load_values();
}

#endif

}  // namespace flbench::attention::forward

// SPDX-License-Identifier: Apache-2.0
// The Hopper backward's work tiles, and the producer warp that loads their operands. A block keeps
// a tile of K and V, while Q and dO stream past: for each tile of queries, those of each head.
#pragma once

#include "ops_optimized/attention/gpu/wgmma/backward_workspace.cuh"
#include "ops_optimized/attention/gpu/wgmma/band.cuh"
#include "ops_optimized/attention/gpu/wgmma/dropout.cuh"
#include "ops_optimized/attention/gpu/wgmma/mask_blocks.cuh"
#include "ops_optimized/attention/gpu/wgmma/tile_scheduler.cuh"

namespace flbench::attention::backward {

constexpr int WARPS = 8;  ///< Of the consumers.
constexpr int THREADS = WARPGROUP + WARPS * LANES;

/// Where tiles of keys are too few to fill the card, each is shared out among blocks.
struct Split {
  __host__ __device__ int parts() const { return of_heads * of_queries; }

  int of_heads;  ///< It divides the GQA group.
  int of_queries;
};

template <class S>
struct Params {
  /// The widest kernel of SplitKeys has no register to spare.
  __device__ int step_sign() const { return S::HEAD_DIM == 192 ? 1 : direction; }

  CUtensorMap q, k, v, dout, dk, dv;
  MaskBlocks mask;
  Attention p;
  TileScheduler scheduler;
  Workspace<S::QUERIES, S::HEAD_DIM> workspace;
  Split split;
  int members;  ///< The query heads of one work tile.
  /// Of the walk over the queries: 1 or -1. Going down, all of a head's tiles of keys start at the
  /// same queries, and find those and their dQ in L2. That pays when a step has many heads.
  int direction;
};

/// A tile of keys meets `steps` tiles of queries, for each of its query heads.
struct WorkTile {
  Band band;       ///< From the first key, and the first step's first query.
  int steps;       ///< A negative count marks the end.
  int queries;     ///< From that query to the end of the sequence.
  int query_tile;  ///< The first step's index in the workspace.
  int key_tile;    ///< That of dk's accumulator.
  TileCoord keys;
};

/// With what the mask and dropout need.
struct EditedWorkTile : WorkTile {
  MaskBlocks::Coord first;
  DropoutCoord dropout;
  StepMap map;
};

/// The small things that follow a kernel's tiles in shared memory.
template <int QUERIES, int STAGES, bool EDITS>
struct Control {
  using Work = std::conditional_t<EDITS, EditedWorkTile, WorkTile>;
  using Queue = WorkQueue<Work, 3>;

  Statistics<QUERIES> statistics[STAGES];
  Pipeline::Barriers key_barriers[1], query_barriers[STAGES];
  Mbarrier bias_barriers[2];
  typename Queue::Storage work;
};

#if FLBENCH_GPU_WGMMA

/// The pipelines from the producer to the consumers.
template <class S>
struct Pipelines {
  __device__ explicit Pipelines(S& shared)
      : work(shared.control.work, WARPS * LANES),
        keys(open_pipeline(shared.control.key_barriers, 1, WARPS)),
        queries(open_pipeline(shared.control.query_barriers, S::STAGES, WARPS * LANES)) {
    if (S::EDITS && threadIdx.x < 2) shared.control.bias_barriers[threadIdx.x].init(1);
    if constexpr (S::RETURNS_DQ) {
      if (threadIdx.x == 0) shared.has_weights.init(2 * WARPGROUP);
      if (threadIdx.x == LANES) shared.has_dscores.init(WARPGROUP);
    }
    fence_proxy_async();
    __syncthreads();
  }

  typename decltype(S::control)::Queue work;
  Pipeline keys, queries;
};

/// Fills in a work tile, and returns where its queries begin. `index` counts each part of each key
/// head.
template <class S, class Work>
__device__ TileCoord describe(const Params<S>& params, const Tile& tile, int index, Work& work) {
  const Attention& p = params.p;
  const Sequence& s = tile.sequence;
  const int begin = s.first_query(tile.first);
  const int end = s.query_end(min(tile.first + S::KEYS, s.keys) - 1);
  int first = begin / S::QUERIES;
  int steps = begin < end ? tiles_in(end, S::QUERIES) - first : 0;
  int head = index * p.group, key_head = index;
  if (params.split.parts() > 1) {
    const unsigned parts = params.split.of_queries, part = index % parts;
    head = index / parts * params.members;
    key_head = head / static_cast<unsigned>(p.group);
    first += steps * part / parts;
    steps = steps * (part + 1) / parts - steps * part / parts;
  }
  const int query = (params.step_sign() > 0 ? first : max(0, first + steps - 1)) * S::QUERIES;
  if constexpr (S::EDITS) {
    steps = work.map.template fill<S::QUERIES>(params.mask, {s.batch, head, tile.first, query},
                                               S::KEYS, steps, params.step_sign() * S::QUERIES);
  }
  if (lane() == 0) {
    const auto& workspace = params.workspace;
    work.band = Band{-s.high, -s.low, s.keys, UNLIMITED}.from(tile.first, query);
    work.steps = steps;
    work.queries = s.queries - query;
    work.query_tile = workspace.queries.index_of(p, tile, head, query);
    work.keys = {span_of(p, s, Side::Keys), key_head, tile.first};
    if (params.split.parts() > 1)
      work.key_tile =
          workspace.queries.count + workspace.keys.index_of(p, tile, key_head, tile.first);
    if constexpr (S::EDITS) {
      work.first = {s.batch, head, tile.first, query};
      work.dropout = {p.seed != nullptr ? *p.seed : 0, p.plane(s, head), s.q_row + query,
                      tile.first};
    }
  }
  __syncwarp();
  return {span_of(p, s, Side::Queries), head, query};
}

/// Fills the ring of Q and dO. With S::RETURNS_DQ, a stage comes back holding its step's dQ, which
/// is reduced from there before the stage is filled again.
template <class S>
class QueryLoader {
 public:
  __device__ QueryLoader(const Params<S>& params, S& shared, Pipeline& pipeline)
      : params_(params), shared_(shared), pipeline_(pipeline) {}

  /// `tile` is its index in the workspace, and has so many `rows` if those are fewer than a tile's.
  __device__ void load(const TileCoord& at, int tile, int rows) {
    auto& stage = shared_.stages[pipeline_.stage()];
    auto& statistics = shared_.control.statistics[pipeline_.stage()];
    // Such a load starts late, and must not wait for memory as well.
    if (S::RETURNS_DQ && elect_one()) {
      stage.q.prefetch(params_.q, at);
      stage.dout.prefetch(params_.dout, at);
    }
    Mbarrier& full = pipeline_.producer_wait();
    __syncwarp();
    if (elect_one()) {
      if constexpr (S::RETURNS_DQ) reduce_returned({tile, rows});
      full.arrive_expect_tx(sizeof(stage.q) + sizeof(stage.dout) + sizeof(statistics));
      bulk_load(&statistics, params_.workspace.statistics + tile, sizeof(statistics), full);
      if constexpr (S::RETURNS_DQ) tma_store_wait<1>();
      stage.q.load(params_.q, at, full);
      if constexpr (S::RETURNS_DQ) tma_store_wait<0>();
      stage.dout.load(params_.dout, at, full);
    }
    pipeline_.advance();
  }

  __device__ void drain() {
    if constexpr (S::RETURNS_DQ) {
      for (int i = 0; i < S::STAGES; ++i, pipeline_.advance()) {
        pipeline_.producer_wait();
        if (elect_one()) reduce_returned({});
      }
      tma_store_wait<0>();
    }
  }

 private:
  struct Returned {
    int tile = 0, rows = 0;
  };

  __device__ void reduce_returned(Returned next) {
    static_assert(S::STAGES == 2);
    shared_.stages[pipeline_.stage()].reduce_dq(params_.workspace, older_.tile, older_.rows);
    older_ = newer_;
    newer_ = next;
  }

  const Params<S>& params_;
  S& shared_;
  Pipeline& pipeline_;
  Returned older_, newer_;  ///< The elected lane's.
};

template <class S>
__device__ void producer_loop(const Params<S>& params, S& shared, Pipelines<S>& pipes) {
  QueryLoader<S> loader(params, shared, pipes.queries);
  Tile tile;
  for (int index = params.scheduler.first_index(), head = 0;
       params.scheduler.template find<Side::Keys>(params.p, index, tile, head);
       index = params.scheduler.next_index(index)) {
    auto& work = pipes.work.back();
    const TileCoord first = describe(params, tile, head, work);
    pipes.work.push();
    if (work.steps == 0) continue;
    if (elect_one()) {
      shared.k.prefetch(params.k, work.keys);
      shared.v.prefetch(params.v, work.keys);
    }
    for (int left = work.steps, step = 0; left > 0; --left, ++step) {
      if constexpr (S::EDITS) step = work.map.next(params.mask, step);
      for (int member = 0; member < params.members; ++member) {
        loader.load(
            {first.span, first.head + member, first.row + params.step_sign() * step * S::QUERIES},
            work.query_tile + params.step_sign() * step +
                member * params.workspace.queries.slots_per_head,
            work.queries - params.step_sign() * step * S::QUERIES);
        // K and V come second, since the consumers release their stage later.
        if (member > 0 || left < work.steps) continue;
        produce(pipes.keys, sizeof(shared.k) + sizeof(shared.v),
                [&](int /*stage*/, Mbarrier& full) {
                  shared.k.load(params.k, work.keys, full);
                  shared.v.load(params.v, work.keys, full);
                });
      }
    }
  }
  if (WorkTile& end = pipes.work.back(); lane() == 0) end.steps = -1;
  pipes.work.push();
  loader.drain();
}

#endif

}  // namespace flbench::attention::backward

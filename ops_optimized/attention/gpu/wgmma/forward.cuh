// SPDX-License-Identifier: Apache-2.0
// FlashAttention-3's forward on Hopper: persistent and warp-specialized. The bound is the tensor
// cores, and at head dimension 64 the exponentials.
//
// A producer warp loads Q, K and V by TMA, and runs ahead into the next tiles. Each consumer
// warpgroup has 64 queries, and keeps P in registers. It issues the next Q K' together with the
// last P V, so that its softmax overlaps the P V, even across tiles. The
// warpgroups also ping-pong: one runs its softmax while another has the tensor cores. A warpgroup
// with no queries, or none that see a step's keys, sits that step out.
#pragma once

#include "ops_optimized/attention/gpu/softmax.cuh"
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

template <class T, class S>
class Consumer {
 public:
  __device__ Consumer(const Params& params, int warp, S& shared, Pipelines<S>& pipes)
      : params_(params),
        warp_(warp),
        shared_(shared),
        pipes_(pipes),
        store_(shared.store[warp]),
        mask_(params.mask, shared.bias[warpgroup()], shared.bias_barriers[warpgroup()],
              FIRST_BIAS_BARRIER + warpgroup()) {}

  __device__ void main_loop() {
    bool has_taken_turn = false;
    while (!is_at_end()) {
      const bool has_rows = next_has_rows();
      start_tile(has_rows);
      if (has_rows) {
        has_taken_turn = run_tiles();
      } else {
        pipes_.work.release(slot_);
      }
      for (; idle_steps_ > 0; --idle_steps_, has_taken_turn = false) sit_out(has_taken_turn);
    }
    store_.drain();
  }

 private:
  using Scores = float[S::KEYS / 2];
  using Probs = uint32_t[S::KEYS / 4];
  using Output = float[S::V_HEAD_DIM / 2];
  static constexpr int FIRST_BIAS_BARRIER = 1 + S::CONSUMERS;

  __device__ int warpgroup() const { return warp_ / 4; }
  __device__ bool has_bias() const { return S::EDITS && params_.mask.kind == MaskBlocks::BIAS; }
  __device__ bool is_at_end() { return warp_uniform(pipes_.work.front().steps == 0); }
  __device__ bool next_has_rows() {
    return warp_uniform(pipes_.work.front().rows > warpgroup() * WARPGROUP_ROWS);
  }

  // Each warpgroup takes one turn for each step.
  __device__ void ping_pong_wait() const { named_barrier_sync(1 + warpgroup(), 2 * WARPGROUP); }
  __device__ void ping_pong_signal() const {
    named_barrier_arrive(warpgroup() == S::CONSUMERS - 1 ? 1 : 2 + warpgroup(), 2 * WARPGROUP);
  }

  /// Takes the started tile and those that follow it, until there is a step
  /// to sit out. Returns whether the last P V took that step's turn.
  __device__ bool run_tiles() {
    // As members, these would have more uses than the compiler promotes to registers.
    Scores scores = {};
    Probs probs;
    issue_qk(scores);
    ping_pong_signal();
    softmax_step<0>(scores);
    to_a_operand<T>(scores, probs);
    Output out = {};
    for (;;) {
      bool accumulate = false;
      for (; steps_ > 0; accumulate = true) {
        issue_qk(scores);
        issue_pv(out, probs, accumulate);
        ping_pong_signal();
        const bool needs_rescale = softmax_step<1>(scores);
        wait_pv(out, probs);
        if (needs_rescale) softmax_.rescale(out);
        to_a_operand<T>(scores, probs);
      }
      const LazyOnlineSoftmax finished = softmax_;
      const int finished_slot = slot_;
      const bool has_more = idle_steps_ > 0 || !is_at_end();
      if (idle_steps_ > 0 || !has_more || !next_has_rows()) {
        if (has_more) ping_pong_wait();
        issue_pv(out, probs, accumulate);
        if (has_more) ping_pong_signal();
        wait_pv(out, probs);
        epilogue(out, finished, finished_slot);
        return has_more;
      }
      start_tile(true);
      issue_qk(scores);
      issue_pv(out, probs, accumulate);
      ping_pong_signal();
      softmax_step<1>(scores);
      wait_pv(out, probs);
      to_a_operand<T>(scores, probs);
      epilogue(out, finished, finished_slot);
      __syncwarp();  // so that the loop's counters can stay in uniform registers
    }
  }

  __device__ void sit_out(bool has_taken_turn) {
    pipes_.k.consumer_wait();
    pipes_.k.release_and_advance();
    if (!has_taken_turn) {
      ping_pong_wait();
      ping_pong_signal();
    }
    pipes_.v.consumer_wait();
    pipes_.v.release_and_advance();
  }

  __device__ void start_tile(bool has_rows) {
    slot_ = pipes_.work.pop();
    const WorkTile& work = pipes_.work[slot_];
    const int all_steps = warp_uniform(work.steps);
    band_ = Band{warp_uniform(work.band.low), warp_uniform(work.band.high), UNLIMITED,
                 warp_uniform(work.band.columns)};
    const int seen = tiles_in(band_.high + (warpgroup() + 1) * WARPGROUP_ROWS, S::KEYS);
    const bool skips_steps = S::EDITS && params_.mask.classes != nullptr;
    steps_ = !has_rows ? 0 : skips_steps ? all_steps : clamped(seen, 1, all_steps);
    idle_steps_ = all_steps - steps_;
    band_ = band_.from(warp_ * WARP_ROWS, 0);
    softmax_ = {};
    if constexpr (S::EDITS) {
      step_ = 0;
      if (has_rows) find_step();
    }
    pipes_.q.consumer_wait();
    if constexpr (S::Q_IN_REGISTERS) {
      shared_.q[pipes_.q.stage()][warpgroup()].load_a_operand(warp_ % 4 * WARP_ROWS, queries_);
      __syncwarp();
    }
    if (S::Q_IN_REGISTERS || !has_rows) pipes_.q.release_and_advance();
  }

  /// Moves on to a step that the mask leaves, and fetches the mask for it.
  __device__ void find_step() {
    const EditedWorkTile& work = pipes_.work[slot_];
    step_ = warp_uniform(work.map.next(params_.mask, step_));
    mask_.fetch({work.first.batch, work.first.head, work.first.row + warpgroup() * WARPGROUP_ROWS,
                 work.first.column + step_ * S::KEYS},
                warp_uniform(work.map.reads_mask(params_.mask, step_)));
  }

  __device__ void issue_qk(Scores& scores) {
    const auto& q = shared_.q[pipes_.q.stage()][warpgroup()];
    const auto& k = shared_.k[pipes_.k.stage()];
    pipes_.k.consumer_wait();
    ping_pong_wait();
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < k.STEPS; ++step) {
      if constexpr (S::Q_IN_REGISTERS) {
        wgmma_rs<T, true>(scores, queries_ + 4 * step, k.k_major(step), step > 0);
      } else {
        wgmma_ss<T, true, true>(scores, q.k_major(step), k.k_major(step), step > 0);
      }
    }
    wgmma_commit();
  }

  __device__ void issue_pv(Output& out, const Probs& probs, bool accumulate) {
    const auto& v = shared_.v[pipes_.v.stage()];
    pipes_.v.consumer_wait();
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < S::KEYS / 16; ++step)
      wgmma_rs<T, false>(out, probs + 4 * step, v.mn_major(step), accumulate || step > 0);
    wgmma_commit();
  }

  template <int PENDING>
  __device__ bool softmax_step(Scores& scores) {
    wgmma_wait<PENDING>(scores);
    pipes_.k.release_and_advance();
    if (--steps_ == 0 && !S::Q_IN_REGISTERS) pipes_.q.release_and_advance();
    bool needs_rescale;
    if constexpr (S::EDITS) {
      needs_rescale = edited_softmax(scores);
    } else {
      band_.apply(scores);
      band_ = band_.from(0, S::KEYS);
      needs_rescale = softmax_.update(scores, params_.p.scale, false);
    }
    // This wait has completed already. Since it seems to depend on the probabilities, ptxas cannot
    // move the wait for P V ahead of their exponentials.
    if (PENDING > 0)
      shared_.v_barriers[pipes_.v.stage()].full.wait(pipes_.v.parity() ^ softmax_.is_negative());
    return needs_rescale;
  }

  __device__ bool edited_softmax(Scores& scores) {
    const Attention& p = params_.p;
    const float softcap = S::HEAD_DIM > 64 ? p.logits.softcap : 0;
    if (softcap > 0) squash(scores, p.scale, softcap);
    const float unit = softcap > 0 ? softcap : p.scale;
    has_bias() ? mask_.add_bias(scores, unit) : mask_.hide(scores);
    const int column = step_++ * S::KEYS;
    if (steps_ > 0) find_step();
    band_.from(0, column).apply(scores);
    const bool needs_rescale = softmax_.update(scores, unit, has_bias());
    if (p.seed != nullptr) {
      DropoutCoord at = pipes_.work[slot_].dropout;
      at.query += warp_ * WARP_ROWS;
      at.key += column;
      apply_dropout<false>(scores, p.dropout, at, [](float /*prob*/) { return 0.0F; });
    }
    return needs_rescale;
  }

  __device__ void wait_pv(Output& out, Probs& probs) {
    wgmma_wait(out);
    fence_operand(probs);
    pipes_.v.release_and_advance();
  }

  __device__ void epilogue(const Output& out, const LazyOnlineSoftmax& softmax, int slot) {
    WorkTile work = pipes_.work[slot];
    pipes_.work.release(slot);
    const int first = warp_ * WARP_ROWS;
    if (warp_uniform(first >= work.rows)) return;
    float scales[2], lses[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      RowTotal total = softmax.total(h, has_bias());
      scales[h] = S::EDITS ? params_.p.dropout.gain : 1;
      if (params_.p.logits.sinks != nullptr)
        scales[h] *= total.merge(RowTotal::of_sink(work.sink)).x;
      scales[h] *= total.reciprocal();
      lses[h] = total.lse();
    }
    work.queries.row += first;
    store_.template store<T>(params_.out, work.queries, out, scales);
    // Last, or the store's fences would wait for it.
    const int row = first + lane() / 4 + lane() % 2 * 8;
    if (lane() % 4 < 2 && row < work.rows) work.lse[row] = lane() % 2 == 0 ? lses[0] : lses[1];
  }

  const Params& params_;
  const int warp_;
  S& shared_;
  Pipelines<S>& pipes_;
  typename S::Store store_;
  MaskReader<T, S::KEYS, false> mask_;
  int slot_;  ///< The work tile's, in the queue.
  Band band_;
  int steps_;       ///< The key tiles whose scores are still to come.
  int idle_steps_;  ///< Those after them, which other warpgroups need.
  int step_;        ///< The next of the former, counting those that the mask hides.
  LazyOnlineSoftmax softmax_;
  uint32_t queries_[S::Q_IN_REGISTERS ? S::HEAD_DIM / 4 : 1];
};

#endif

template <class T, class S>
__global__ void __launch_bounds__(S::THREADS, 1)
    flash_forward_kernel(const __grid_constant__ Params params) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<S*>(memory);
  if (threadIdx.x < 4) prefetch_tensor_map((&params.q)[threadIdx.x]);
  Pipelines<S> pipelines(shared);
  gpu::grid_dependency_wait();
  const int warp = warp_uniform(static_cast<int>(threadIdx.x) / LANES);
  if (warp >= S::WARPS) {
    setmaxnreg_dec<S::CONSUMERS == 3 ? 32 : 40>();
    named_barrier_arrive(1, 2 * WARPGROUP);  // starts the ping-pong
    if (warp == S::WARPS) producer_loop(params, shared, pipelines);
  } else {
    setmaxnreg_inc<S::CONSUMERS == 3 ? 160 : 232>();
    Consumer<T, S>(params, warp, shared, pipelines).main_loop();
  }
#endif
}

/// Tiles of fewer warpgroups take less time each, which pays where they make no more waves.
inline int tile_rows_for(const Attention& p, int consumers, int resident) {
  const auto time = [&](int warpgroups) {
    const int tiles = TileSlots{Side::Queries, warpgroups * WARPGROUP_ROWS}.count(p);
    return int64_t{tiles_in(tiles * p.batches * p.q.heads, resident)} * (warpgroups + 3);
  };
  int best = consumers;
  for (int fewer = consumers - 1; fewer > 0; --fewer)
    best = time(fewer) < time(best) ? fewer : best;
  return best * WARPGROUP_ROWS;
}

template <class T, class S>
KernelResult start(const KernelCall& call, const char* name, const Attention& p) {
  const gpu::BlockShape shape{S::THREADS, sizeof(S), 1, true};
  const int resident =
      gpu::capacity(reinterpret_cast<const void*>(flash_forward_kernel<T, S>), shape);
  if (resident == 0) return declined("a block does not fit this card");
  MaskBlocks mask;
  if (const KernelResult result = prepare_mask(call, p, Side::Queries, mask);
      result.code != KernelResult::Ran)
    return result;
  const TileSlots slots{Side::Queries, tile_rows_for(p, S::CONSUMERS, resident)};
  // A section's K and V take a third of L2.
  const int64_t fitting =
      call.device->cache_bytes / 3 / (2 * int64_t{p.k.rows} * (p.k.width + p.v.width));
  const Params params{tensor_map_of(p, p.q, WARPGROUP_ROWS),
                      tensor_map_of(p, p.k, S::KEYS),
                      tensor_map_of(p, p.v, S::KEYS),
                      tensor_map_of(p, p.out, WARP_ROWS),
                      mask,
                      p,
                      {call, p, slots, p.q.heads, std::max<int64_t>(1, fitting) * p.group,
                       mask.classes != nullptr, resident},
                      p.group};
  return gpu::launch_shaped(call, name, flash_forward_kernel<T, S>, params.scheduler.blocks(),
                            shape, params);
}

template <class T, bool EDITS>
KernelResult run(const KernelCall& call, const Attention& p) {
  const int widest = std::max(p.q.width, p.v.width);
  // Three warpgroups have no registers for a softcap.
  if (widest <= 64 && p.logits.softcap == 0)
    return start<T, SharedStorage<64, 64, EDITS>>(call, "flash_wgmma_64", p);
  if (widest <= 80) return start<T, SharedStorage<80, 80, EDITS>>(call, "flash_wgmma_80", p);
  if (widest <= 96) return start<T, SharedStorage<96, 96, EDITS>>(call, "flash_wgmma_96", p);
  if (widest <= 128) return start<T, SharedStorage<128, 128, EDITS>>(call, "flash_wgmma_128", p);
  if (widest <= 192 && p.v.width <= 128)
    return start<T, SharedStorage<192, 128, EDITS>>(call, "flash_wgmma_192", p);
  return start<T, SharedStorage<256, 256, EDITS>>(call, "flash_wgmma_256", p);
}

extern template KernelResult run<__half, false>(const KernelCall&, const Attention&);
extern template KernelResult run<__half, true>(const KernelCall&, const Attention&);

}  // namespace flbench::attention::forward

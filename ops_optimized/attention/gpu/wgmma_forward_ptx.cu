// SPDX-License-Identifier: Apache-2.0
// FlashAttention-3's forward on Hopper: persistent and warp-specialized. The bound is the tensor
// cores, and at head dimension 64 the exponentials.
//
// A producer thread loads Q, K and V by TMA, and runs ahead into the next tile. Each consumer
// warpgroup has 64 queries, and keeps P in registers. It issues the next Q K' together with the
// last P V, so that its softmax overlaps the P V, even across tiles. Except at head dimension 128,
// the warpgroups also ping-pong: one runs its softmax while another has the tensor cores.
#include "ops_optimized/attention/gpu/epilogue.cuh"
#include "ops_optimized/attention/gpu/softmax.cuh"
#include "ops_optimized/attention/gpu/tile_scheduler.cuh"
#include "ops_optimized/common/gpu/hopper/value_pipeline.cuh"
#include "ops_optimized/common/gpu/launch.cuh"

namespace flbench::attention {
namespace {

struct TensorMaps {
  CUtensorMap q, k, v, out;
};

/// What the consumers need at the start of a tile. A tile with no steps marks the end.
struct WorkTile {
  Mask mask;
  int steps;
};

/// What the epilogue needs.
struct Destination {
  TileCoord coord;
  int rows;
  float* lse;
};

/// Narrower heads are padded with zeros.
template <int HEAD_DIM_, int V_HEAD_DIM_>
struct SharedStorage {
  static constexpr int HEAD_DIM = HEAD_DIM_, V_HEAD_DIM = V_HEAD_DIM_;
  static constexpr int CONSUMERS = HEAD_DIM == 64 ? 3 : 2;
  /// Where registers have room for Q, holding it there saves shared-memory bandwidth.
  static constexpr bool Q_IN_REGISTERS = HEAD_DIM == 128;
  static constexpr int WARPS = 4 * CONSUMERS;
  static constexpr int THREADS = (CONSUMERS + 1) * WARPGROUP;
  static constexpr int QUERIES = CONSUMERS * WARPGROUP_ROWS;
  static constexpr int KEYS = V_HEAD_DIM > 128 ? 64 : 128;
  static constexpr int Q_STAGES = Q_IN_REGISTERS || HEAD_DIM > 128 ? 1 : 2;
  static constexpr int STAGES = HEAD_DIM == 64 ? 4 : 2;
  using OwnEpilogue = Epilogue<HEAD_DIM == 128 ? 2 : 1>;

  TmaTile<QUERIES, HEAD_DIM> q[Q_STAGES];
  TmaTile<KEYS, HEAD_DIM> k[STAGES];
  TmaTile<KEYS, V_HEAD_DIM> v[STAGES];
  typename OwnEpilogue::Storage epilogue[WARPS];
  Pipeline::Barriers q_barriers[Q_STAGES], k_barriers[STAGES], v_barriers[STAGES];
  ValuePipeline<WorkTile>::Storage work;
  ValuePipeline<Destination>::Storage destination;
};

#if FLBENCH_GPU_WGMMA

/// The pipelines from the producer to the consumers.
template <class S>
struct Pipelines {
  __device__ explicit Pipelines(S& shared)
      : work_tiles(shared.work, S::WARPS * LANES),
        destinations(shared.destination, S::WARPS * LANES),
        q(shared.q_barriers, S::Q_STAGES, S::WARPS, 1),
        k(shared.k_barriers, S::STAGES, S::WARPS, 1),
        v(shared.v_barriers, S::STAGES, S::WARPS, 1) {}

  ValuePipeline<WorkTile> work_tiles;
  ValuePipeline<Destination> destinations;
  Pipeline q, k, v;
};

template <class Stage>
__device__ void load_stage(Pipeline& pipeline, Stage* stages, const CUtensorMap& map,
                           const TileCoord& at) {
  stages[pipeline.stage()].load(map, at, pipeline.producer_acquire(sizeof(Stage)));
  pipeline.advance();
}

/// Values are loaded one step behind their keys, as they are used.
template <class S>
__device__ void producer_loop(const TensorMaps& maps, const Attention& p,
                              const TileScheduler& scheduler, S& shared, Pipelines<S>& pipes) {
  TileCoord values{{}, -1, 0};
  Tile tile;
  for (int index = blockIdx.x, head = 0; scheduler.find(p, index, tile, head);) {
    const Sequence& s = tile.sequence;
    // Where three warpgroups do not divide a sequence, its first tile is the short one, since that
    // sees the fewest keys.
    const int spare =
        S::CONSUMERS == 3 ? tiles_in(s.queries, S::QUERIES) * S::QUERIES - s.queries : 0;
    const int shifted = tile.first - spare / WARPGROUP_ROWS * WARPGROUP_ROWS;
    const int query = max(shifted, 0);
    const int rows = min(shifted + S::QUERIES, s.queries) - query;
    const int count = s.key_end(query + rows - 1) - s.first_key(query);
    // A tile that sees nothing takes one step, past the last key.
    TileCoord keys{span_of(p, s, Side::Keys), head / p.group,
                   count > 0 ? s.first_key(query) : s.keys};
    const int steps = max(1, tiles_in(count, S::KEYS));
    const Destination destination{
        {span_of(p, s, Side::Queries), head, query}, rows, p.lse + p.place(s, head, query)};
    pipes.work_tiles.push({Mask{s.low, s.high, UNLIMITED, s.keys}.from(query, keys.row), steps});
    for (int step = 0; step < steps; ++step, keys.row += S::KEYS) {
      if (step == steps - 1) index = scheduler.next_index(index);
      load_stage(pipes.k, shared.k, maps.k, keys);
      if (values.head >= 0) load_stage(pipes.v, shared.v, maps.v, values);
      if (step == 0) load_stage(pipes.q, shared.q, maps.q, destination.coord);
      values = keys;
    }
    pipes.destinations.push(destination);
  }
  pipes.work_tiles.push({});
  if (values.head >= 0) load_stage(pipes.v, shared.v, maps.v, values);
}

template <class T, class S>
class Consumer {
 public:
  __device__ Consumer(const TensorMaps& maps, float scale, int warp, S& shared, Pipelines<S>& pipes)
      : maps_(maps),
        scale_(scale),
        warp_(warp),
        shared_(shared),
        pipes_(pipes),
        epilogue_(shared.epilogue[warp]) {}

  __device__ void main_loop() {
    // As members, these would have more uses than the compiler promotes to registers.
    Scores scores;
    Probs probs;
    Output out;
    if (!next_work_tile()) return;
    issue_qk(scores);
    ping_pong_signal();
    softmax_step<0>(scores);
    to_a_operand<T>(scores, probs);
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
      if (!next_work_tile()) {
        issue_pv(out, probs, accumulate);
        wait_pv(out, probs);
        epilogue(out, finished);
        return epilogue_.drain();
      }
      issue_qk(scores);
      issue_pv(out, probs, accumulate);
      ping_pong_signal();
      softmax_step<1>(scores);
      wait_pv(out, probs);
      to_a_operand<T>(scores, probs);
      epilogue(out, finished);
      __syncwarp();  // so that the loop's counters can stay in uniform registers
    }
  }

 private:
  using Scores = float[S::KEYS / 2];
  using Probs = uint32_t[S::KEYS / 4];
  using Output = float[S::V_HEAD_DIM / 2];

  __device__ int warpgroup() const { return warp_ / 4; }
  // With Q in registers, the warpgroups are faster without ping-pong.
  __device__ void ping_pong_wait() const {
    if (!S::Q_IN_REGISTERS) named_barrier_sync(1 + warpgroup(), 2 * WARPGROUP);
  }
  __device__ void ping_pong_signal() const {
    if (!S::Q_IN_REGISTERS)
      named_barrier_arrive(warpgroup() == S::CONSUMERS - 1 ? 1 : 2 + warpgroup(), 2 * WARPGROUP);
  }

  __device__ bool next_work_tile() {
    const WorkTile work = pipes_.work_tiles.pop();
    if (warp_uniform(work.steps == 0)) return false;
    steps_ = warp_uniform(work.steps);
    mask_ = Mask{warp_uniform(work.mask.low), warp_uniform(work.mask.high), UNLIMITED,
                 warp_uniform(work.mask.columns)}
                .from(warp_ * WARP_ROWS, 0);
    softmax_ = {};
    pipes_.q.consumer_wait();
    if constexpr (S::Q_IN_REGISTERS) {
      shared_.q[0].load_a_operand(warp_ * WARP_ROWS, queries_);
      __syncwarp();
      pipes_.q.release_and_advance();
    }
    return true;
  }

  __device__ void issue_qk(Scores& scores) {
    const auto& q = shared_.q[pipes_.q.stage()];
    const auto& k = shared_.k[pipes_.k.stage()];
    pipes_.k.consumer_wait();
    ping_pong_wait();
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < k.STEPS; ++step) {
      if constexpr (S::Q_IN_REGISTERS) {
        wgmma_rs<T, true>(scores, queries_ + 4 * step, k.k_major(step), step > 0);
      } else {
        wgmma_ss<T, true, true>(scores, q.k_major(step, warpgroup() * WARPGROUP_ROWS),
                                k.k_major(step), step > 0);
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
    mask_.apply(scores);
    mask_ = mask_.from(0, S::KEYS);
    const bool needs_rescale = softmax_.update(scores, scale_);
    // This wait has completed already. Since it seems to depend on the probabilities, ptxas cannot
    // move the wait for P V ahead of their exponentials.
    if (PENDING > 0)
      shared_.v_barriers[pipes_.v.stage()].full.wait(pipes_.v.parity() ^ softmax_.is_negative());
    return needs_rescale;
  }

  __device__ void wait_pv(Output& out, Probs& probs) {
    wgmma_wait(out);
    fence_operand(probs);
    pipes_.v.release_and_advance();
  }

  __device__ void epilogue(const Output& out, const LazyOnlineSoftmax& softmax) {
    Destination to = pipes_.destinations.pop();
    const int first = warp_ * WARP_ROWS;
    if (warp_uniform(first >= to.rows)) return;
    float scales[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float lse;
      softmax.finalize(h, scales[h], lse);
      const int row = first + threadIdx.x % LANES / 4 + 8 * h;
      if (threadIdx.x % 4 == 0 && row < to.rows) to.lse[row] = lse;
    }
    to.coord.row += first;
    epilogue_.template store<T>(maps_.out, to.coord, out, scales);
  }

  const TensorMaps& maps_;
  const float scale_;
  const int warp_;
  S& shared_;
  Pipelines<S>& pipes_;
  typename S::OwnEpilogue epilogue_;
  Mask mask_;
  int steps_;  ///< The key tiles whose scores are still to come.
  LazyOnlineSoftmax softmax_;
  uint32_t queries_[S::Q_IN_REGISTERS ? S::HEAD_DIM / 4 : 1];
};

#endif

template <class T, class S>
__global__ void __launch_bounds__(S::THREADS, 1)
    flash_forward_kernel(const __grid_constant__ TensorMaps maps,
                         const __grid_constant__ Attention p,
                         const __grid_constant__ TileScheduler scheduler) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<S*>(memory);
  if (threadIdx.x < 4) prefetch_tensor_map((&maps.q)[threadIdx.x]);
  Pipelines<S> pipelines(shared);
  const int warp = warp_uniform(static_cast<int>(threadIdx.x) / LANES);
  if (warp >= S::WARPS) {
    setmaxnreg_dec<S::CONSUMERS == 3 ? 32 : 40>();
    if (!S::Q_IN_REGISTERS) named_barrier_arrive(1, 2 * WARPGROUP);  // starts the ping-pong
    if (threadIdx.x == S::WARPS * LANES) producer_loop(maps, p, scheduler, shared, pipelines);
  } else {
    setmaxnreg_inc<S::CONSUMERS == 3 ? 160 : 232>();
    Consumer<T, S>(maps, p.scale * LOG2_E, warp, shared, pipelines).main_loop();
  }
#endif
}

template <class S>
KernelResult start(const KernelCall& call, const char* name, const Attention& p) {
  const auto kernel = p.dtype == DType::F16 ? flash_forward_kernel<__half, S>
                                            : flash_forward_kernel<__nv_bfloat16, S>;
  const gpu::BlockShape shape{S::THREADS, sizeof(S)};
  const int resident = gpu::capacity(reinterpret_cast<const void*>(kernel), shape);
  if (resident == 0) return declined("a block does not fit this card");
  const TensorMaps maps{tensor_map_of(p, p.q, S::QUERIES), tensor_map_of(p, p.k, S::KEYS),
                        tensor_map_of(p, p.v, S::KEYS), tensor_map_of(p, p.out, WARP_ROWS)};
  const TileScheduler scheduler(call, p, {Side::Queries, S::QUERIES}, 2 * (p.k.width + p.v.width),
                                resident);
  return gpu::launch_shaped(call, name, kernel, scheduler.blocks(), shape, maps, p, scheduler);
}

}  // namespace

KernelResult wgmma_forward(const KernelCall& call, const Attention& p) {
  if (const char* reason = wgmma_unsupported_reason(call, p, {p.q, p.k, p.v, p.out}))
    return declined(reason);
  const int widest = std::max(p.q.width, p.v.width);
  if (widest <= 64) return start<SharedStorage<64, 64>>(call, "flash_wgmma_64", p);
  if (widest <= 128) return start<SharedStorage<128, 128>>(call, "flash_wgmma_128", p);
  if (widest <= 192 && p.v.width <= 128)
    return start<SharedStorage<192, 128>>(call, "flash_wgmma_192", p);
  return start<SharedStorage<256, 256>>(call, "flash_wgmma_256", p);
}

}  // namespace flbench::attention

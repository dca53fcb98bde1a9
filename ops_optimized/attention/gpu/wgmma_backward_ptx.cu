// SPDX-License-Identifier: Apache-2.0
// FlashAttention-3's backward on Hopper: persistent and warp-specialized. The bound is the tensor
// cores, and the shared-memory bandwidth that feeds them.
//
// A block keeps 128 keys while a producer thread streams Q and dO past them by TMA. Each consumer
// warpgroup accumulates dK and dV for 64 keys in registers. S is computed transposed, so that P and
// dS are A operands in registers too. dQ needs both warpgroups' dS, so it is computed one step
// late. Neither then waits for the other, and one has the tensor cores during the other's
// exponentials. TMA reduces dQ into an fp32 accumulator in global memory, so the result is not
// deterministic.
#include "ops_optimized/attention/gpu/backward_workspace.cuh"
#include "ops_optimized/attention/gpu/epilogue.cuh"
#include "ops_optimized/attention/gpu/softmax.cuh"
#include "ops_optimized/attention/gpu/tile_scheduler.cuh"
#include "ops_optimized/common/gpu/hopper/value_pipeline.cuh"
#include "ops_optimized/common/gpu/launch.cuh"

namespace flbench::attention {
namespace {

constexpr int KEYS = 2 * WARPGROUP_ROWS;
constexpr int WARPS = KEYS / WARP_ROWS;
constexpr int THREADS = WARPGROUP + WARPS * LANES;

struct TensorMaps {
  CUtensorMap q, k, v, dout, dk, dv;
};

/// A tile of keys meets `steps` tiles of queries, for each head of its group.
struct WorkTile {
  Mask mask;
  int first_tile;  ///< Its index in the workspace.
  int steps;       ///< A negative count marks the end.
};

/// Narrower heads are padded with zeros.
template <int HEAD_DIM_, int V_HEAD_DIM_>
struct SharedStorage {
  static constexpr int HEAD_DIM = HEAD_DIM_, V_HEAD_DIM = V_HEAD_DIM_;
  static constexpr int QUERIES = HEAD_DIM == 64 ? 128 : 64;
  static constexpr int STAGES = HEAD_DIM > 128 ? 2 : 3;
  using OwnEpilogue = Epilogue<HEAD_DIM == 64 ? 1 : 2>;
  using OwnWorkspace = Workspace<QUERIES, HEAD_DIM>;

  struct Stage {
    TmaTile<QUERIES, HEAD_DIM> q;
    TmaTile<QUERIES, V_HEAD_DIM> dout;
  };

  TmaTile<KEYS, HEAD_DIM> k;
  TmaTile<KEYS, V_HEAD_DIM> v;
  Stage stages[STAGES];
  TmaTile<KEYS, QUERIES> dscores[2];
  typename OwnEpilogue::Storage epilogue[WARPS];
  Statistics<QUERIES> statistics[STAGES];
  Pipeline::Barriers key_barriers[1], query_barriers[STAGES];
  ValuePipeline<WorkTile>::Storage work;
  ValuePipeline<TileCoord>::Storage destination;
};

#if FLBENCH_GPU_WGMMA

/// The pipelines from the producer to the consumers.
template <class S>
struct Pipelines {
  __device__ explicit Pipelines(S& shared)
      : work_tiles(shared.work, WARPS * LANES),
        destinations(shared.destination, WARPS * LANES),
        keys(shared.key_barriers, 1, WARPS, 1),
        queries(shared.query_barriers, S::STAGES, WARPS * LANES, 1) {}

  ValuePipeline<WorkTile> work_tiles;
  ValuePipeline<TileCoord> destinations;
  Pipeline keys, queries;
};

template <class S>
__device__ void producer_loop(const TensorMaps& maps, const Attention& p,
                              const TileScheduler& scheduler,
                              const typename S::OwnWorkspace& workspace, S& shared,
                              Pipelines<S>& pipes) {
  Tile tile;
  for (int index = blockIdx.x, key_head = 0; scheduler.find(p, index, tile, key_head);
       index = scheduler.next_index(index)) {
    const Sequence& s = tile.sequence;
    const int begin = s.first_query(tile.first);
    const int end = s.query_end(min(tile.first + KEYS, s.keys) - 1);
    const int first = begin / S::QUERIES;
    const int steps = begin < end ? tiles_in(end, S::QUERIES) - first : 0;
    const int first_tile = p.plane(s, key_head * p.group) * workspace.slots_per_head +
                           workspace.slots().first_of(p, tile.index) + first;
    const TileCoord keys{span_of(p, s, Side::Keys), key_head, tile.first};
    const Span span = span_of(p, s, Side::Queries);
    pipes.work_tiles.push(
        {Mask{-s.high, -s.low, s.keys, UNLIMITED}.from(tile.first, first * S::QUERIES), first_tile,
         steps});
    const auto load_keys = [&] {
      Mbarrier& full = pipes.keys.producer_acquire(sizeof(shared.k) + sizeof(shared.v));
      shared.k.load(maps.k, keys, full);
      shared.v.load(maps.v, keys, full);
      pipes.keys.advance();
    };
    if (steps == 0) load_keys();
    for (int member = 0; member < p.group; ++member) {
      for (int step = 0; step < steps; ++step, pipes.queries.advance()) {
        const TileCoord queries{span, key_head * p.group + member, (first + step) * S::QUERIES};
        auto& stage = shared.stages[pipes.queries.stage()];
        auto& statistics = shared.statistics[pipes.queries.stage()];
        Mbarrier& full = pipes.queries.producer_acquire(sizeof(stage) + sizeof(statistics));
        stage.q.load(maps.q, queries, full);
        stage.dout.load(maps.dout, queries, full);
        bulk_load(&statistics,
                  workspace.statistics + first_tile + member * workspace.slots_per_head + step,
                  sizeof(statistics), full);
        // K and V come second, since the consumers release their stage later.
        if (member + step == 0) load_keys();
      }
    }
    pipes.destinations.push(keys);
  }
  pipes.work_tiles.push({{}, 0, -1});
}

template <class T, class S>
class Consumer {
 public:
  __device__ Consumer(const TensorMaps& maps, const Attention& p,
                      const typename S::OwnWorkspace& workspace, int warp, S& shared,
                      Pipelines<S>& pipes)
      : maps_(maps),
        p_(p),
        workspace_(workspace),
        warp_(warp),
        shared_(shared),
        pipes_(pipes),
        epilogue_(shared.epilogue[warp]) {}

  __device__ void main_loop() {
    for (;;) {
      const WorkTile work = pipes_.work_tiles.pop();
      if (warp_uniform(work.steps < 0)) return epilogue_.drain();
      const int steps = warp_uniform(work.steps);
      Mask mask = work.mask.from(warp_ * WARP_ROWS, 0);
      mask = {warp_uniform(mask.low), warp_uniform(mask.high), warp_uniform(mask.rows), UNLIMITED};
      const int first_tile = warp_uniform(work.first_tile);
#pragma unroll
      for (float& value : dk_) value = 0;
#pragma unroll
      for (float& value : dv_) value = 0;
      pipes_.keys.consumer_wait();
      int pending = NONE;
      for (int member = 0; member < p_.group; ++member) {
        for (int step = 0; step < steps; ++step) {
          main_loop_step(shared_at(step), mask.from(0, step * S::QUERIES), pending);
          pending = first_tile + member * workspace_.slots_per_head + step;
        }
      }
      epilogue(shared_at(steps), pending);
    }
  }

 private:
  static constexpr int COUNT = S::QUERIES / 2;
  static constexpr int NONE = -1;
  /// Registers then hold S or dP in fp32, and never both.
  static constexpr bool SAVES_REGISTERS = S::HEAD_DIM > 64;
  /// dQ then takes a second GEMM.
  static constexpr bool IS_WIDE = S::HEAD_DIM > 128;

  __device__ int warpgroup() const { return warp_ / 4; }

  /// The same memory at every step, but the compiler cannot tell. It would otherwise hoist every
  /// wgmma descriptor out of the loop, and spill accumulators to hold them.
  __device__ S& shared_at(int step) const {
    return (&shared_)[static_cast<unsigned>(step) / MAX_LENGTH];
  }

  /// Issues S' = K Q' or dP' = V dO', for the warpgroup's keys.
  template <class Resident, class Streamed>
  __device__ void issue_ss(float (&acc)[COUNT], const Resident& resident,
                           const Streamed& streamed) {
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < Resident::STEPS; ++step) {
      wgmma_ss<T, true, true>(acc, resident.k_major(step, warpgroup() * WARPGROUP_ROWS),
                              streamed.k_major(step), step > 0);
    }
    wgmma_commit();
  }

  template <int SIZE, class Streamed>
  __device__ static void issue_rs(float (&acc)[SIZE], const uint32_t (&a)[COUNT / 2],
                                  const Streamed& streamed) {
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < S::QUERIES / 16; ++step)
      wgmma_rs<T, false>(acc, a + 4 * step, streamed.mn_major(step), true);
    wgmma_commit();
  }

  /// The value for the column of acc[i].
  __device__ static float of_column(const float* values, int i) {
    const float2 pair = reinterpret_cast<const float2*>(values)[i / 4 * 4 + threadIdx.x % 4];
    return i % 2 == 0 ? pair.x : pair.y;
  }

  // The warpgroups halve dq by its rows if it has 128, and otherwise by its columns.
  __device__ int dq_row() const {
    return S::QUERIES > WARPGROUP_ROWS ? warpgroup() * WARPGROUP_ROWS : 0;
  }
  __device__ int dq_column() const {
    return S::QUERIES > WARPGROUP_ROWS ? 0 : warpgroup() * BOX_CHANNELS;
  }

  /// Issues dQ = dS K, with the previous step's dS.
  template <int SIZE>
  __device__ void issue_dq(const S& shared, float (&acc)[SIZE], int column) {
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < KEYS / 16; ++step) {
      wgmma_ss<T, false, false>(acc, shared.dscores[buffer_ ^ 1].mn_major(step, dq_row()),
                                shared.k.mn_major(step, column), step > 0);
    }
    wgmma_commit();
  }

  template <int SIZE>
  __device__ void reduce_dq(const float (&acc)[SIZE], int column, int tile) {
    if (tile == NONE) return;
    epilogue_.reduce_add(workspace_.dq_accum_at(tile, dq_row() + warp_ % 4 * WARP_ROWS, column),
                         acc);
  }

  /// Adds the columns past 128.
  __device__ void add_rest_of_dq(const S& shared, int tile) {
    float rest[16];
    issue_dq(shared, rest, 128 + warpgroup() * 32);
    wgmma_wait(rest);
    reduce_dq(rest, 128 + warpgroup() * 32, tile);
  }

  /// The signal also tells the other warpgroup that this one has finished with the previous dS.
  __device__ void publish_dscores(S& shared, const uint32_t (&dscores)[COUNT / 2]) {
#pragma unroll
    for (int i = 0; i < COUNT / 2; i += 4) {
      stmatrix(shared.dscores[buffer_].boxes[i / 16] + warp_ * WARP_ROWS * SWIZZLE_BYTES,
               i % 16 / 2, {dscores[i], dscores[i + 1], dscores[i + 2], dscores[i + 3]});
    }
    fence_proxy_async();
    named_barrier_arrive(1 + 2 * buffer_ + warpgroup(), 2 * WARPGROUP);
    buffer_ ^= 1;
  }

  __device__ void wait_for_dscores() const {
    named_barrier_sync(1 + 2 * (buffer_ ^ 1) + (warpgroup() ^ 1), 2 * WARPGROUP);
  }

  /// Takes one tile of queries. It also computes the dQ of the `pending` tile, the one before.
  __device__ void main_loop_step(S& shared, const Mask& mask, int pending) {
    const auto& stage = shared.stages[pipes_.queries.stage()];
    const auto& statistics = shared.statistics[pipes_.queries.stage()];
    float scores[COUNT], dprobs[COUNT];
    uint32_t probs[COUNT / 2], dscores[COUNT / 2];
    pipes_.queries.consumer_wait();
    issue_ss(scores, shared.k, stage.q);
    if constexpr (!SAVES_REGISTERS) issue_ss(dprobs, shared.v, stage.dout);
    wgmma_wait<SAVES_REGISTERS ? 0 : 1>(scores);
    mask.apply(scores);
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      scores[i] = fast_exp2(fmaf(scores[i], p_.scale * LOG2_E, of_column(statistics.shift, i)));
    if constexpr (SAVES_REGISTERS) {
      to_a_operand<T>(scores, probs);
      fence_operand(probs);
      issue_ss(dprobs, shared.v, stage.dout);
      issue_rs(dv_, probs, stage.dout);
    } else {
      fence_operand(scores);
    }
    wgmma_wait<SAVES_REGISTERS ? 1 : 0>(dprobs);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const auto& pair = reinterpret_cast<const gpu::Two<T>&>(probs[i / 2]);
      const float prob = SAVES_REGISTERS ? float(i % 2 == 0 ? pair.x : pair.y) : scores[i];
      dprobs[i] = prob * (dprobs[i] - of_column(statistics.delta, i));
    }
    to_a_operand<T>(dprobs, dscores);
    fence_operand(dscores);
    if constexpr (!SAVES_REGISTERS) {
      to_a_operand<T>(scores, probs);
      fence_operand(probs);
    }
    if constexpr (IS_WIDE) wgmma_wait(dv_);

    // A work tile's first dQ comes from a stale dS, and is dropped.
    float dq[BOX_CHANNELS / 2];
    if (pending != NONE) wait_for_dscores();
    issue_dq(shared, dq, dq_column());
    if constexpr (!SAVES_REGISTERS) issue_rs(dv_, probs, stage.dout);
    issue_rs(dk_, dscores, stage.q);
    wgmma_wait<SAVES_REGISTERS ? 1 : 2>(dq);
    if constexpr (!IS_WIDE) publish_dscores(shared, dscores);
    reduce_dq(dq, dq_column(), pending);
    if constexpr (IS_WIDE) add_rest_of_dq(shared, pending);
    wgmma_wait(dk_);
    fence_operand(dv_);
    // Each lane has read statistics, so each releases the stage for itself.
    shared.query_barriers[pipes_.queries.stage()].empty.arrive();
    pipes_.queries.advance();
    if constexpr (IS_WIDE) publish_dscores(shared, dscores);
  }

  __device__ void epilogue(const S& shared, int pending) {
    float dq[BOX_CHANNELS / 2];
    if (pending != NONE) wait_for_dscores();
    if constexpr (IS_WIDE) add_rest_of_dq(shared, pending);
    issue_dq(shared, dq, dq_column());
    wgmma_wait(dq);
    pipes_.keys.release_and_advance();
    reduce_dq(dq, dq_column(), pending);
    TileCoord coord = pipes_.destinations.pop();
    coord.row += warp_ * WARP_ROWS;
    epilogue_.template store<T>(maps_.dv, coord, dv_, {1, 1});
    epilogue_.template store<T>(maps_.dk, coord, dk_, {p_.scale, p_.scale});
  }

  const TensorMaps& maps_;
  const Attention& p_;
  const typename S::OwnWorkspace& workspace_;
  const int warp_;
  S& shared_;
  Pipelines<S>& pipes_;
  typename S::OwnEpilogue epilogue_;
  int buffer_ = 0;  ///< Where the next dS goes.
  float dk_[S::HEAD_DIM / 2], dv_[S::V_HEAD_DIM / 2];
};

#endif

template <class T, class S>
__global__ void __launch_bounds__(THREADS, 1)
    flash_backward_kernel(const __grid_constant__ TensorMaps maps,
                          const __grid_constant__ Attention p,
                          const __grid_constant__ TileScheduler scheduler,
                          const __grid_constant__ typename S::OwnWorkspace workspace) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<S*>(memory);
  if (threadIdx.x < 6) prefetch_tensor_map((&maps.q)[threadIdx.x]);
  Pipelines<S> pipelines(shared);
  const int warp = warp_uniform(static_cast<int>(threadIdx.x) / LANES);
  if (warp >= WARPS) {
    setmaxnreg_dec<24>();
    if (threadIdx.x == WARPS * LANES)
      producer_loop(maps, p, scheduler, workspace, shared, pipelines);
  } else {
    setmaxnreg_inc<240>();
    Consumer<T, S>(maps, p, workspace, warp, shared, pipelines).main_loop();
  }
#endif
}

template <class T, class S>
KernelResult start_typed(const KernelCall& call, const char* name, const Attention& p) {
  const gpu::BlockShape shape{THREADS, sizeof(S)};
  const int resident =
      gpu::capacity(reinterpret_cast<const void*>(flash_backward_kernel<T, S>), shape);
  if (resident == 0) return declined("a block does not fit this card");
  const TensorMaps maps{tensor_map_of(p, p.q, S::QUERIES), tensor_map_of(p, p.k, KEYS),
                        tensor_map_of(p, p.v, KEYS),       tensor_map_of(p, p.dout, S::QUERIES),
                        tensor_map_of(p, p.dk, WARP_ROWS), tensor_map_of(p, p.dv, WARP_ROWS)};
  const TileScheduler scheduler(call, p, {Side::Keys, KEYS}, 6 * S::HEAD_DIM + 2 * p.v.width,
                                resident);
  const typename S::OwnWorkspace workspace(call, p);
  KernelResult result = gpu::launch(call, name, preprocess_kernel<T, S::QUERIES, S::HEAD_DIM>,
                                    workspace.tiles, workspace.THREADS, p, workspace);
  if (result.code != KernelResult::Ran) return result;
  result = gpu::launch_shaped(call, name, flash_backward_kernel<T, S>, scheduler.blocks(), shape,
                              maps, p, scheduler, workspace);
  if (result.code != KernelResult::Ran) return result;
  return gpu::launch(call, name, postprocess_kernel<T, S::QUERIES, S::HEAD_DIM>, workspace.tiles,
                     workspace.THREADS, p, workspace);
}

template <class S>
KernelResult start(const KernelCall& call, const char* name, const Attention& p) {
  return p.dtype == DType::F16 ? start_typed<__half, S>(call, name, p)
                               : start_typed<__nv_bfloat16, S>(call, name, p);
}

}  // namespace

KernelResult wgmma_backward(const KernelCall& call, const Attention& p) {
  if (const char* reason =
          wgmma_unsupported_reason(call, p, {p.q, p.k, p.v, p.out, p.dout, p.dq, p.dk, p.dv}))
    return declined(reason);
  if (p.is_deterministic) return declined("its atomic adds to dq are not deterministic");
  if (p.q.width > 192 || p.v.width > 128) return declined("registers do not hold these heads");
  const int widest = std::max(p.q.width, p.v.width);
  if (widest <= 64) return start<SharedStorage<64, 64>>(call, "flash_wgmma_64", p);
  if (widest <= 128) return start<SharedStorage<128, 128>>(call, "flash_wgmma_128", p);
  return start<SharedStorage<192, 128>>(call, "flash_wgmma_192", p);
}

}  // namespace flbench::attention

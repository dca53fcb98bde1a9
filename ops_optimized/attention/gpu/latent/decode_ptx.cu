// SPDX-License-Identifier: Apache-2.0
// Latent attention's decoding on Hopper. With few heads the bound is the bandwidth at which the
// cache is read, and with many it is the tensor cores.
//
// All heads share a cache row, so they are the rows of wgmma's tile, and one tile of the cache in
// shared memory is both K and V. The output of 64 by 512 is too large for one warpgroup's
// registers. So the first computes the scores and the online softmax, and hands the probabilities
// to the second. Each then multiplies them by half of the values. Producers load the pages by TMA
// or cp.async.
#include <algorithm>

#include "ops_optimized/attention/gpu/latent/schedule.cuh"
#include "ops_optimized/common/gpu/tile/core_tile.cuh"
#include "ops_optimized/common/gpu/tile/register_store.cuh"

namespace flbench::attention::latent {
namespace {

namespace hopper = gpu::hopper;
using hopper::LANES;
using hopper::WARPGROUP;

constexpr int CONSUMER_WARPS = 8;
constexpr int THREADS = CONSUMER_WARPS * LANES + WARPGROUP;
constexpr int STAGES = 2;

struct Params {
  CUtensorMap q, cache;
  Paged p;
  Schedule schedule;
  int row_tiles;
  int q_box_rows;
  bool gathers;
};

struct Shared {
  TmaTile<ROWS, WIDTH> q;
  TmaTile<KEYS, WIDTH> cache[STAGES];
  CoreTile<ROWS, KEYS> probabilities;
  /// What each row's output is multiplied by, before those are added or before it is stored.
  float factors[ROWS];
  hopper::Pipeline::Barriers q_barriers, cache_barriers[STAGES];
};

#if FLBENCH_GPU_WGMMA

struct Pipelines {
  hopper::Pipeline q, cache;
};

__device__ int first_row(const Params& params) {
  return blockIdx.x % params.row_tiles * ROWS;
}

template <class Body>
__device__ __forceinline__ void each_piece(const Params& params, Body body) {
  params.schedule.each_piece(params.p, blockIdx.x / params.row_tiles, body);
}

__device__ void load_queries(const Params& params, const Piece& piece, Shared& shared,
                             hopper::Pipeline& pipeline) {
  const int rows = params.schedule.rows;
  const TileCoord at{hopper::Span::ragged(piece.sequence * rows, rows), 0, first_row(params)};
  hopper::produce(pipeline, shared.q.BOXES * params.q_box_rows * hopper::SWIZZLE_BYTES,
                  [&](int /*stage*/, auto& full) { shared.q.load(params.q, at, full); });
}

/// One warp loads a tile that lies in one page. Ragged TMA gives zeros for the rows past the
/// sequence's end, which may hold anything.
__device__ void load_by_tma(const Params& params, const Piece& piece, int tile, Shared& shared,
                            hopper::Pipeline& pipeline) {
  const Paged& p = params.p;
  const int key = tile * KEYS;
  const int count = min(piece.length - key, KEYS);
  const int first = count == 0 ? 0 : p.page_of(piece.sequence, key) * p.k.rows + key % p.k.rows;
  const TileCoord at{hopper::Span::ragged(hopper::warp_uniform(first), count), 0, 0};
  hopper::produce(pipeline, sizeof(shared.cache[0]),
                  [&](int stage, auto& full) { shared.cache[stage].load(params.cache, at, full); });
}

/// Any other would take too many boxes, so the whole warpgroup gathers it by cp.async.
__device__ void gather(const Paged& p, const Piece& piece, int tile, Shared& shared,
                       hopper::Pipeline& pipeline) {
  constexpr int VECTORS = hopper::SWIZZLE_BYTES / 16;
  constexpr int STEP = WARPGROUP / VECTORS;
  const int row = threadIdx.x % WARPGROUP / VECTORS, vector = threadIdx.x % VECTORS;
  const auto has_key = [&](int i) { return tile * KEYS + row + i * STEP < piece.length; };
  const uint16_t* sources[KEYS / STEP];
#pragma unroll
  for (int i = 0; i < KEYS / STEP; ++i) {
    sources[i] = static_cast<const uint16_t*>(p.k.data) + 8 * vector +
                 (has_key(i) ? p.offset(p.k, piece.sequence, 0, tile * KEYS + row + i * STEP) : 0);
  }
  hopper::Mbarrier& full = pipeline.producer_wait();
  auto& stage = shared.cache[pipeline.stage()];
#pragma unroll
  for (int i = 0; i < KEYS / STEP; ++i) {
#pragma unroll
    for (int box = 0; box < stage.BOXES; ++box) {
      char* target =
          stage.boxes[box] + hopper::swizzled(row, vector) + i * STEP * hopper::SWIZZLE_BYTES;
      gpu::async_copy::start_if(has_key(i), reinterpret_cast<uint4*>(target),
                                sources[i] + box * BOX_COLUMNS);
    }
  }
  full.arrive_after_async_copies();
  pipeline.advance();
}

__device__ void produce(const Params& params, Shared& shared, Pipelines& pipelines,
                        bool is_first_warp) {
  if (!params.gathers && !is_first_warp) return;
  each_piece(params, [&](const Piece& piece) {
#pragma unroll 1
    for (int tile = piece.begin; tile < piece.end; ++tile) {
      params.gathers ? gather(params.p, piece, tile, shared, pipelines.cache)
                     : load_by_tma(params, piece, tile, shared, pipelines.cache);
      if (is_first_warp && tile == piece.begin) load_queries(params, piece, shared, pipelines.q);
    }
  });
  gpu::async_copy::commit();
  gpu::async_copy::wait<0>();
}

template <class T>
class Consumer {
 public:
  __device__ Consumer(const Params& params, Shared& shared, Pipelines& pipelines, int warp)
      : params_(params), shared_(shared), pipelines_(pipelines), row_(warp % 4 * WARP_ROWS) {}

  /// The first warpgroup.
  __device__ __forceinline__ void lead(const Piece& piece) {
    const Paged& p = params_.p;
    LazyOnlineSoftmax softmax;
    int ends[2];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      ends[half] = piece.length - (p.q.rows - 1 - min(own_row(half) / p.q.heads, p.q.rows - 1));
    out_ = {};
    pipelines_.q.consumer_wait();
#pragma unroll 1
    for (int tile = piece.begin; tile < piece.end; ++tile) {
      const auto& cache = next_tile();
      Accumulator<KEYS> scores;
      hopper::wgmma_fence();
#pragma unroll
      for (int step = 0; step < cache.STEPS; ++step)
        hopper::wgmma_ss<T, true, true>(scores.values, shared_.q.k_major(step), cache.k_major(step),
                                        step > 0);
      hopper::wgmma_commit();
      hopper::wgmma_wait(scores.values);
      if (tile + 1 == piece.end) pipelines_.q.release_and_advance();
      if ((tile + 1) * KEYS > piece.length - p.q.rows) {
#pragma unroll
        for (int i = 0; i < scores.COUNT; ++i) {
          if (tile * KEYS + scores.column(i) >= ends[half_of(i)]) scores.values[i] = -INFINITY;
        }
      }
      const bool rescales = softmax.update(scores.values, p.scale, false);
      uint32_t probabilities[KEYS / 4];
      to_a_operand<T>(scores.values, probabilities);
      float factors[] = {1, 1, 1, 1};
      if (rescales) softmax.rescale(factors);
      hand_over({factors[0], factors[2]},
                [&] { shared_.probabilities.store_a_operand(row_, probabilities); });
      if (rescales) softmax.rescale(out_.values);
      hopper::fence_operand(probabilities);
      multiply([&](int step) {
        hopper::wgmma_rs<T, false>(out_.values, probabilities + 4 * step, cache.mn_major(step),
                                   true);
      });
      pipelines_.cache.release_and_advance();
    }
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowTotal total = softmax.total(half, false);
      factors[half] = total.reciprocal();
      if (piece.slot >= 0 && lane() % 4 == 0 && own_row(half) < params_.schedule.rows)
        params_.schedule.totals[params_.schedule.row_in_slot(piece.slot, own_row(half))] = total;
    }
    hand_over(factors, [] {});
    store(piece, 0, factors);
  }

  /// The second.
  __device__ __forceinline__ void follow(const Piece& piece) {
    float factors[2];
    out_ = {};
#pragma unroll 1
    for (int tile = piece.begin; tile < piece.end; ++tile) {
      take_over(factors);
      if (__any_sync(~0U, factors[0] != 1 || factors[1] != 1)) {
#pragma unroll
        for (int i = 0; i < out_.COUNT; ++i) out_.values[i] *= factors[half_of(i)];
      }
      const auto& cache = next_tile();
      multiply([&](int step) {
        hopper::wgmma_ss<T, true, false>(out_.values, shared_.probabilities.k_major(step),
                                         cache.mn_major(step, HALF), true);
      });
      pipelines_.cache.release_and_advance();
    }
    take_over(factors);
    store(piece, HALF, factors);
  }

 private:
  static constexpr int HALF = VALUE_WIDTH / 2;

  /// The warpgroups meet twice in a hand-over: before the first one writes, and after.
  __device__ static void meet() { hopper::unaligned_barrier_sync(1, 2 * WARPGROUP); }

  __device__ int own_row(int half) const { return first_row(params_) + row_ + out_.row(2 * half); }

  __device__ const TmaTile<KEYS, WIDTH>& next_tile() const {
    pipelines_.cache.consumer_wait();
    if (params_.gathers) hopper::fence_proxy_async();
    return shared_.cache[pipelines_.cache.stage()];
  }

  template <class Write>
  __device__ void hand_over(const float (&factors)[2], Write write) {
    meet();
    write();
    if (lane() % 4 < 2)
      shared_.factors[row_ + out_.row(lane() % 4 * 2)] = lane() % 4 == 0 ? factors[0] : factors[1];
    hopper::fence_proxy_async();
    meet();
  }

  __device__ void take_over(float (&factors)[2]) {
    meet();
    meet();
#pragma unroll
    for (int half = 0; half < 2; ++half) factors[half] = shared_.factors[row_ + out_.row(2 * half)];
  }

  template <class Step>
  __device__ __forceinline__ void multiply(Step issue) {
    hopper::fence_operand(out_.values);
    hopper::wgmma_fence();
#pragma unroll
    for (int step = 0; step < KEYS / 16; ++step) issue(step);
    hopper::wgmma_commit();
    hopper::wgmma_wait(out_.values);
  }

  __device__ __forceinline__ void store(const Piece& piece, int channel,
                                        const float (&factors)[2]) {
    const Schedule& schedule = params_.schedule;
    if (first_row(params_) + row_ >= schedule.rows) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool has_row = own_row(half) < schedule.rows;
      const float* values = out_.values + 2 * half;
      if (piece.slot >= 0) {
        float* target = schedule.partials +
                        schedule.row_in_slot(piece.slot, own_row(half)) * VALUE_WIDTH + channel;
#pragma unroll
        for (int i = 0; i < out_.COUNT; i += 4) {
          if (has_row)
            *reinterpret_cast<float2*>(target + out_.column(i)) = {values[i], values[i + 1]};
        }
        continue;
      }
      T* target = static_cast<T*>(params_.p.out.data) +
                  (int64_t{piece.sequence} * schedule.rows + own_row(half)) * VALUE_WIDTH +
                  channel + FourColumns::column();
      const auto pair = [&](int i) {
        return gpu::rounded_pair<T>(values[i] * factors[half], values[i + 1] * factors[half]);
      };
#pragma unroll
      for (int i = 0; i < out_.COUNT; i += 8) {
        const FourColumns four(pair(i), pair(i + 4));
        if (has_row) *reinterpret_cast<uint2*>(target + 2 * i) = four.pairs;
      }
    }
  }

  const Params& params_;
  Shared& shared_;
  Pipelines& pipelines_;
  int row_;
  Accumulator<HALF> out_;
};

#endif

template <class T>
__global__ void __launch_bounds__(THREADS, 1) decode_kernel(const __grid_constant__ Params params) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(hopper::BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x < (params.gathers ? 1 : 2)) hopper::prefetch_tensor_map((&params.q)[threadIdx.x]);
  // A short q leaves these rows as they are. Stale values would set off the softmax's rescaling.
  for (int box = 0; box < shared.q.BOXES; ++box) {
    auto* vectors = reinterpret_cast<uint4*>(shared.q.boxes[box]);
    for (int i = params.q_box_rows * 8 + threadIdx.x; i < ROWS * 8; i += THREADS) vectors[i] = {};
  }
  hopper::fence_proxy_async();
  Pipelines pipelines{hopper::open_pipeline(&shared.q_barriers, 1, CONSUMER_WARPS / 2),
                      {shared.cache_barriers, STAGES, 1}};
  pipelines.cache.initialize(threadIdx.x / LANES, THREADS / LANES, CONSUMER_WARPS,
                             params.gathers ? WARPGROUP : 1);
  __syncthreads();
  gpu::grid_dependency_wait();
  gpu::launch_dependents();
  const int warp = hopper::warp_uniform(static_cast<int>(threadIdx.x) / LANES);
  if (warp >= CONSUMER_WARPS) {
    hopper::setmaxnreg_dec<56>();
    produce(params, shared, pipelines, warp == CONSUMER_WARPS);
  } else {
    hopper::setmaxnreg_inc<224>();
    Consumer<T> consumer(params, shared, pipelines, warp);
    if (warp < CONSUMER_WARPS / 2) {
      each_piece(params, [&](const Piece& piece) { consumer.lead(piece); });
    } else {
      each_piece(params, [&](const Piece& piece) { consumer.follow(piece); });
    }
  }
#endif
}

template <class T>
KernelResult start(const KernelCall& call, const Paged& p) {
  constexpr const char* NAME = "latent_wgmma";
  const gpu::BlockShape shape{THREADS, sizeof(Shared), 1, true};
  const int resident = gpu::capacity(reinterpret_cast<const void*>(decode_kernel<T>), shape);
  if (resident == 0) return declined("a block does not fit this card");
  const int rows = p.q.rows * p.q.heads;
  const int row_tiles = tiles_in(rows, ROWS);
  const int64_t most_places = int64_t{p.batches} * (Schedule::START + 1 + p.most_keys() / KEYS);
  if (most_places >= 1 << 30) return declined("it has room for 2^36 keys");
  const auto workers = static_cast<int>(std::clamp<int64_t>(
      resident / row_tiles, 1, gpu::ceil_div(most_places, Schedule::LEAST_RUN)));
  const int64_t slot_rows = int64_t{2} * workers * rows;
  const Schedule schedule{
      workers, rows, static_cast<int*>(call.workspace((p.batches + 1) * sizeof(int))),
      static_cast<float*>(call.workspace(slot_rows * VALUE_WIDTH * sizeof(float))),
      static_cast<RowTotal*>(call.workspace(slot_rows * sizeof(RowTotal)))};
  const int64_t cache_rows = int64_t{p.pages} * p.k.rows;
  const bool gathers = p.k.rows % KEYS != 0 || p.k.batch_stride != p.k.rows * p.k.row_stride ||
                       p.k.row_stride < WIDTH || cache_rows >= hopper::Span::ROWS;
  const int q_box_rows = std::min(rows, ROWS);
  const auto map = [](const void* data, int64_t count, int64_t stride, int box) {
    return hopper::ragged_tensor_map({data, sizeof(T), WIDTH, count, 1, stride, 0}, box);
  };
  const Params params{map(p.q.data, int64_t{p.batches} * rows, WIDTH, q_box_rows),
                      gathers ? CUtensorMap{} : map(p.k.data, cache_rows, p.k.row_stride, KEYS),
                      p,
                      schedule,
                      row_tiles,
                      q_box_rows,
                      gathers};
  // A page to each thread, up to about what the card holds at once.
  const int checkers = std::max(std::min(p.most_pages, (1 << 17) / p.batches), 1);
  KernelResult result = gpu::launch(
      call, NAME, plan_kernel, 1 + gpu::ceil_div(int64_t{p.batches} * checkers, PLANNING_THREADS),
      PLANNING_THREADS, p, schedule, checkers);
  if (result.code == KernelResult::Ran)
    result = gpu::launch_shaped(call, NAME, decode_kernel<T>, workers * row_tiles, shape, params);
  if (result.code != KernelResult::Ran || workers == 1) return result;
  const Merging merging = Merging::of(p.batches, schedule);
  return gpu::launch_shaped(call, NAME, merge_kernel<T>,
                            int64_t{std::min(p.batches, workers - 1)} * merging.blocks,
                            {MERGING_THREADS, 0, 1, true}, p, schedule, merging);
}

KernelResult decode(const KernelCall& call) {
  const Paged p(call);
  if (p.dtype == DType::F32 || !hopper::is_usable(call))
    return declined("needs Hopper, and 16-bit operands");
  if (p.k.width != WIDTH || p.v.width != VALUE_WIDTH || !(p.scale > 0))
    return declined("needs widths of 576 and 512, and a positive scale");
  if (!p.k.is_aligned) return declined("needs a cache whose rows are aligned to 16 bytes");
  return p.dtype == DType::F16 ? start<__half>(call, p) : start<__nv_bfloat16>(call, p);
}

FLBENCH_KERNEL("mla_decode_attention", FLBENCH_GPU_PLATFORM, "optimized", decode);

}  // namespace
}  // namespace flbench::attention::latent

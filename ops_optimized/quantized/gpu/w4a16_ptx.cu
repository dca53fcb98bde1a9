// SPDX-License-Identifier: Apache-2.0
// The 4-bit linear layer on Hopper. With few tokens the bound is the bandwidth at which the codes
// are read, and with many it is the tensor cores.
//
// The operands are swapped: the weight is the tensor cores' A, in registers, and the tokens are
// their side of 8 to 256. Producer warps fill a ring of stages with x by TMA, and with the codes
// and scales by bulk copies. A consumer's 16-byte load of codes is its fragments for 64 columns.
// A last wave that would leave SMs idle is cut by split-K or stream-K.
#include <algorithm>

#include "ops_optimized/common/gpu/tile/register_store.cuh"
#include "ops_optimized/quantized/gpu/schedule.cuh"
#include "ops_optimized/quantized/gpu/w4a16_main_loops.cuh"

namespace flbench::quantized::w4a16 {
namespace {

#if FLBENCH_GPU_WGMMA

/// Calls `body(tile, first_token, piece)` for each of the block's tiles.
template <int TOKENS, class T, class Body>
__device__ __forceinline__ void each_tile(const Params<T>& params, Body body) {
  params.schedule.each_piece(cluster_index(), [&](int index, Piece piece) {
    if (index >= params.tiles) return false;
    const auto [down, across] = params.raster.locate(index);
    body(down, across * TOKENS, params.split.part_of(piece));
    return true;
  });
}

/// A last stage may lack some chunks. Their x is zeros, so any codes will do, with any of the
/// tile's scales.
template <class T, int TOKENS>
__device__ void produce(const Params<T>& params, Shared<TOKENS>& shared, hopper::Pipeline& pipeline,
                        int producer) {
  using S = Shared<TOKENS>;
  const W4a16<T>& p = params.p;
  const auto each_stage = [&](auto body) {
    each_tile<TOKENS>(params, [&](int64_t tile, int token, Piece piece) {
#pragma unroll 1
      for (int step = piece.begin; step < piece.end; ++step) body(tile, token, step);
    });
  };
  if (producer == 0) {
    each_stage([&](int64_t tile, int /*token*/, int step) {
      const int bytes = min(S::CHUNKS, p.chunks - step * S::CHUNKS) * CHUNK_WORDS * 4;
      const uint32_t* codes = p.codes + (tile * p.chunks + step * S::CHUNKS) * CHUNK_WORDS;
      hopper::produce(pipeline, bytes, [&](int n, auto& full) {
        hopper::bulk_load(shared.stages[n].codes, codes, bytes, full);
      });
    });
  } else if (producer == 1) {
    each_stage([&](int64_t tile, int /*token*/, int step) {
      const int first = step * S::DEPTH >> p.group_shift;
      const int count = (((step + 1) * S::DEPTH - 1) >> p.group_shift) - first + 1;
      const int given = min(count, p.groups - first);
      const int64_t at = (tile * p.groups + first) * TILE_ROWS;
      const int group_bytes = TILE_ROWS * (p.zeros == nullptr ? 2 : 3);
      hopper::produce(pipeline, count * group_bytes, [&](int n, auto& full) {
        const auto load = [&](int to, int groups) {
          hopper::bulk_load(shared.stages[n].scales[to], p.scales + at, 2 * groups * TILE_ROWS,
                            full);
          if (p.zeros != nullptr)
            hopper::bulk_load(shared.stages[n].zeros[to], p.zeros + at, groups * TILE_ROWS, full);
        };
        load(0, given);
#pragma unroll 1
        for (int missing = given; missing < count; ++missing) load(missing, 1);
      });
    });
  } else if (producer == 2) {
    hopper::prefetch_tensor_map(params.x);
    each_stage([&](int64_t /*tile*/, int token, int step) {
      hopper::produce(
          pipeline, S::CHUNKS * params.box_rows * hopper::SWIZZLE_BYTES, [&](int n, auto& full) {
#pragma unroll
            for (int chunk = 0; chunk < S::CHUNKS; ++chunk) {
              hopper::tma_load(shared.stages[n].x.boxes[chunk], params.x,
                               {step * S::DEPTH + chunk * CHUNK_COLUMNS, token, 0}, full);
            }
          });
    });
  }
}

/// The accumulator's rows are the result's columns, from `first`.
template <class T, int TOKENS>
__device__ __forceinline__ void epilogue(const W4a16<T>& p, const Accumulator<TOKENS>& acc,
                                         int first, int token) {
  const int tokens = p.m - token;
  float bias[2];
#pragma unroll
  for (int half = 0; half < 2; ++half)
    bias[half] = p.bias == nullptr ? 0 : float(p.bias[min(first + acc.row(2 * half), p.n - 1)]);
  const int columns = p.n - first - FourColumns::column();
  T* out = p.out + int64_t{token + acc.row(0)} * p.n + first + FourColumns::column();
  acc.template each<4, 32>(tokens, [&](int i) {
    const auto transposed = [&](int half) {
      const float* pair = acc.values + i + 2 * half;
      return gpu::mma::movmatrix(gpu::rounded_pair<T>(pair[0] + bias[half], pair[1] + bias[half]));
    };
    const FourColumns four(transposed(0), transposed(1));
    if (2 * i + acc.row(0) >= tokens || columns <= 0) return;
    T* target = out + int64_t{2 * i} * p.n;
    if (p.n % 4 == 0) {
      *reinterpret_cast<uint2*>(target) = four.pairs;
    } else {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        if (e < columns)
          reinterpret_cast<uint16_t*>(target)[e] =
              (e < 2 ? four.pairs.x : four.pairs.y) >> e % 2 * 16;
      }
    }
  });
}

#endif

template <class T, int TOKENS, Format FORMAT>
__global__ void __launch_bounds__(THREADS<TOKENS>, 1)
    w4a16_kernel(const __grid_constant__ Params<T> params) {
#if FLBENCH_GPU_WGMMA
  using S = Shared<TOKENS>;
  extern __shared__ __align__(hopper::BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<S*>(memory);
  static_assert(SplitK::SLOTS * slot_bytes(TOKENS) <= sizeof(shared.stages));
  const int warp = hopper::warp_uniform(static_cast<int>(threadIdx.x) / LANES);
  const int producer = warp - TEAMS<TOKENS> * CONSUMER_WARPS;
  hopper::Pipeline pipeline(shared.barriers, S::STAGES, 1);
  pipeline.initialize(warp, THREADS<TOKENS> / LANES, TEAM_THREADS, PRODUCER_WARPS);
  __syncthreads();
  if (producer >= 0) {
    if constexpr (TOKENS > 128) hopper::setmaxnreg_dec<56>();
    produce(params, shared, pipeline, producer);
    // After a plain return, ptxas puts this branch last, and so its code arrives last from memory.
    asm volatile("exit;");
  }
  if constexpr (TOKENS > 128) hopper::setmaxnreg_inc<224>();
  if (threadIdx.x == 0 && params.split.blocks > 1) SplitK::initialize(shared.arrivals);
  each_tile<TOKENS>(params, [&](int tile, int token, Piece piece) {
    Accumulator<TOKENS> acc = {};
    MainLoop<T, TOKENS, FORMAT>(params, shared, pipeline, warp, piece).run(acc);
    const int first = tile * TILE_ROWS + warp * WARP_ROWS;
    const bool has_rows = warp < CONSUMER_WARPS && first < params.p.n;
    auto* own =
        static_cast<PartialSums<TOKENS>*>(params.partials) + blockIdx.x * CONSUMER_WARPS + warp;
    if (params.split.blocks > 1
            ? params.split.reduce(acc, warp, has_rows, memory, shared.arrivals)
            : has_rows && own->fix_up(acc, TOKENS, piece, params.schedule.steps, CONSUMER_WARPS))
      epilogue(params.p, acc, first, token);
    __syncwarp();
  });
#endif
}

template <class T, int TOKENS>
auto kernel_for(const W4a16<T>& p) {
  return p.is_e2m1           ? w4a16_kernel<T, TOKENS, Format::E2m1>
         : p.group_shift < 7 ? w4a16_kernel<T, TOKENS, Format::NarrowInt4>
                             : w4a16_kernel<T, TOKENS, Format::Int4>;
}

template <class T, int TOKENS>
Schedule plan(const W4a16<T>& p) {
  constexpr int CHUNKS = Shared<TOKENS>::CHUNKS;
  // Dequantizing costs as much as some more tokens, and so does an exchange's latency.
  constexpr double K_TILE = 0.0021 * CHUNKS * (TOKENS + 45), SIZE = (TOKENS + 100) / 128.0;
  return Schedule::cheapest(reinterpret_cast<const void*>(kernel_for<T, TOKENS>(p)),
                            {THREADS<TOKENS>, sizeof(Shared<TOKENS>)},
                            {gpu::ceil_div(p.n, TILE_ROWS) * gpu::ceil_div(p.m, TOKENS),
                             static_cast<int>(gpu::ceil_div(p.chunks, CHUNKS)), 8 / CHUNKS, true},
                            {K_TILE, 0.6 * SIZE, SIZE, 0.75 * SIZE, 0});
}

template <class T, int TOKENS>
KernelResult start(const KernelCall& call, const W4a16<T>& p, const Schedule& schedule) {
  if (!std::isfinite(schedule.us)) return declined(NO_SCHEDULE);
  const auto down = static_cast<int>(gpu::ceil_div(p.n, TILE_ROWS));
  const auto across = static_cast<int>(gpu::ceil_div(p.m, TOKENS));
  const int box_rows = std::min(p.m, TOKENS);
  const hopper::Layout x{p.x, sizeof(T), p.k, p.m, 1, p.k, 0};
  const Params<T> params{hopper::tensor_map(x, box_rows),
                         p,
                         schedule.split,
                         schedule.pieces,
                         schedule.allocate_partials<TOKENS>(call),
                         down * across,
                         {down, across, TILE_ROWS, TOKENS},
                         box_rows};
  return gpu::launch_shaped(call, schedule.name(), kernel_for<T, TOKENS>(p), schedule.blocks(),
                            schedule.shape, params);
}

template <class T, int... TOKENS>
KernelResult start_cheapest(const KernelCall& call, const W4a16<T>& p) {
  const Schedule plans[] = {plan<T, TOKENS>(p)...};
  constexpr decltype(&start<T, 8>) STARTS[] = {start<T, TOKENS>...};
  const Schedule* cheapest = std::min_element(plans, std::end(plans));
  return STARTS[cheapest - plans](call, p, *cheapest);
}

template <class T>
KernelResult start_for_tokens(const KernelCall& call) {
  const W4a16<T> p(call);
  if (p.m <= 8) return start_cheapest<T, 8>(call, p);
  if (p.m <= 16) return start_cheapest<T, 16>(call, p);
  if (p.m <= 32) return start_cheapest<T, 32>(call, p);
  if (p.m <= 64) return start_cheapest<T, 64>(call, p);
  return start_cheapest<T, 64, 128, 192, 256>(call, p);
}

KernelResult linear_w4a16(const KernelCall& call) {
  const DType dtype = call.inputs[0].dtype;
  if (dtype == DType::F32 || !hopper::is_usable(call))
    return declined("needs Hopper, and a 16-bit input");
  return dtype == DType::F16 ? start_for_tokens<__half>(call)
                             : start_for_tokens<__nv_bfloat16>(call);
}

FLBENCH_KERNEL("linear_w4a16", FLBENCH_GPU_PLATFORM, "optimized", linear_w4a16);

}  // namespace
}  // namespace flbench::quantized::w4a16

// SPDX-License-Identifier: Apache-2.0
// Persistent, warp-specialized GEMM on Hopper. The bound is the tensor cores, and the power that
// feeding them takes.
//
// A producer thread runs the tile scheduler and fills a ring of shared-memory stages by TMA. Two
// cooperative consumer warpgroups run wgmma on 64 rows each. In a cluster of two, the blocks take
// neighbouring rows, and each multicasts half of b. The epilogue works in fp32 and rounds once.
// With 16-bit operands, its TMA store overlaps the next tile's main loop.
#include <string>

#include "ops_optimized/common/gpu/hopper/value_pipeline.cuh"
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/matmul/gpu/epilogue_tma_store.cuh"
#include "ops_optimized/matmul/gpu/kernels.cuh"

namespace flbench::matmul {
namespace {

using namespace hopper;

constexpr int TILE_M = 128;
constexpr int CONSUMER_WARPS = TILE_M / WARP_ROWS;
constexpr int THREADS = WARPGROUP + CONSUMER_WARPS * LANES;

struct TensorMaps {
  CUtensorMap a, b, up, out;
};

template <int TILE_N>
struct SharedStorage {
  /// The columns in one TMA load. Two halves can come from two blocks, or from b and up.
  static constexpr int PART = TILE_N == 64 ? 64 : TILE_N / 2;

  struct Stage {
    char a[TILE_M * SWIZZLE_BYTES];
    char b[TILE_N / PART][PART * SWIZZLE_BYTES];
  };
  static constexpr int STAGES = (192 << 10) / sizeof(Stage);

  Stage stages[STAGES];
  EpilogueStorage epilogue[CONSUMER_WARPS];
  Pipeline::Barriers barriers[STAGES];
  ValuePipeline<Tile>::Storage next_tile;
};

#if FLBENCH_GPU_WGMMA

/// The producer calls `body(tile)` for each of this block's tiles. It broadcasts them, so that the
/// consumers spend no time or registers on scheduling. A tile with no rows marks the end.
template <int TILE_N, class Body>
__device__ void schedule_tiles(const Product& p, int blocks, ValuePipeline<Tile>& work, Body body) {
  TileScheduler scheduler(p, TILE_M * blocks, TILE_N);
  Tile tile;
  for (int index = blockIdx.x / blocks; scheduler.find(p, index, tile);
       index += gridDim.x / blocks) {
    tile.row += blockIdx.x % blocks * TILE_M;
    work.push(tile);
    body(tile);
  }
  work.push({});
}

/// The consumers' side of schedule_tiles().
template <class Body>
__device__ void each_tile(ValuePipeline<Tile>& work, Body body) {
  for (Tile tile = work.pop(); tile.row_end > 0; tile = work.pop()) body(tile);
}

template <class In, int TILE_N, bool A_K_MAJOR, bool B_K_MAJOR>
__device__ void producer_main_loop(const TensorMaps& maps, const Product& p, const Tile& tile,
                                   int blocks, SharedStorage<TILE_N>& shared, Pipeline& pipeline) {
  constexpr int PART = SharedStorage<TILE_N>::PART;
  const int a_plane = p.a.batch_stride == 0 ? 0 : tile.batch;
  const int b_plane = p.b.batch_stride == 0 ? 0 : tile.group;
  const int second = tile.column + (p.is_gated() ? 0 : PART);
  const int rank = blockIdx.x % blocks;
  for (int k = 0; k < static_cast<int>(p.k); k += SWIZZLE_BYTES / sizeof(In), pipeline.advance()) {
    auto& stage = shared.stages[pipeline.stage()];
    Mbarrier& full = pipeline.producer_acquire(sizeof(stage));
    load_operand_tile<A_K_MAJOR>(stage.a, maps.a, a_plane, tile.row, TILE_M, k, full);
    if (rank == 0)
      load_operand_tile<B_K_MAJOR>(stage.b[0], maps.b, b_plane, tile.column, PART, k, full, blocks);
    if (PART < TILE_N && rank == blocks - 1)
      load_operand_tile<B_K_MAJOR>(stage.b[TILE_N / PART - 1], maps.up, b_plane, second, PART, k,
                                   full, blocks);
  }
}

/// A stage is released one step late, so that one group of wgmmas is always in flight. Returns the
/// last stage, whose group is still running.
template <class T, int TILE_N, bool A_K_MAJOR, bool B_K_MAJOR>
__device__ int consumer_main_loop(float (&acc)[TILE_N / 2], int k_tiles, int warpgroup,
                                  SharedStorage<TILE_N>& shared, Pipeline& pipeline,
                                  TmaStoreEpilogue<T, TILE_N / 2>& epilogue) {
  int previous = 0;
  for (int step = 0; step < k_tiles; ++step, pipeline.advance()) {
    const auto& stage = shared.stages[pipeline.stage()];
    pipeline.consumer_wait();
    wgmma_k_tile<T, A_K_MAJOR, B_K_MAJOR>(acc, stage.a + warpgroup * BOX64_BYTES, stage.b,
                                          step > 0);
    wgmma_commit_and_wait<1>();
    if (step > 0) pipeline.consumer_release(previous);
    previous = pipeline.stage();
    if (step % 2 == 0) epilogue.store_next();
  }
  epilogue.flush();
  return previous;
}

/// The tensor cores accumulate fp8 in about 14 bits, so each k-tile's partial sums are promoted to
/// an fp32 accumulator. Meanwhile the other warpgroup has the tensor cores.
template <int TILE_N>
__device__ void consumer_main_loop_fp8(float (&acc)[TILE_N / 2], int k_tiles, int warpgroup,
                                       SharedStorage<TILE_N>& shared, Pipeline& pipeline) {
  constexpr int PART = TILE_N == 64 ? 32 : 64;
  float partial[PART];
#pragma unroll
  for (float& value : acc) value = 0;
  for (int step = 0; step < k_tiles; ++step, pipeline.advance()) {
    const auto& stage = shared.stages[pipeline.stage()];
    pipeline.consumer_wait();
#pragma unroll
    for (int first = 0; first < TILE_N / 2; first += PART) {
      wgmma_k_tile<E4m3, true, true>(partial, stage.a + warpgroup * BOX64_BYTES,
                                     stage.b[first / PART], false);
      wgmma_commit_and_wait<0>();
      wgmma_wait(partial);
      if (first + PART == TILE_N / 2) pipeline.consumer_release(pipeline.stage());
#pragma unroll
      for (int i = 0; i < PART; ++i) acc[first + i] += partial[i];
    }
  }
}

#endif

template <class In, class Out, int TILE_N, bool A_K_MAJOR, bool B_K_MAJOR>
__global__ void __launch_bounds__(THREADS, 1)
    persistent_gemm_kernel(const __grid_constant__ TensorMaps maps,
                           const __grid_constant__ Product p, int blocks, bool has_out_map) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<SharedStorage<TILE_N>*>(memory);
  if (threadIdx.x == CONSUMER_WARPS * LANES) {
    prefetch_tensor_map(maps.a);
    prefetch_tensor_map(maps.b);
    prefetch_tensor_map(maps.up);
    if (has_out_map) prefetch_tensor_map(maps.out);
  }
  ValuePipeline<Tile> work(shared.next_tile, CONSUMER_WARPS * LANES);
  Pipeline pipeline(shared.barriers, shared.STAGES, CONSUMER_WARPS, blocks);
  // The shuffle tells the compiler that the index is warp-uniform.
  const int warp = __shfl_sync(~0U, threadIdx.x / LANES, 0);
  if (warp >= CONSUMER_WARPS) {
    setmaxnreg_dec<40>();
    if (threadIdx.x == CONSUMER_WARPS * LANES) {
      schedule_tiles<TILE_N>(p, blocks, work, [&](const Tile& tile) {
        producer_main_loop<In, TILE_N, A_K_MAJOR, B_K_MAJOR>(maps, p, tile, blocks, shared,
                                                             pipeline);
      });
    }
    __syncwarp();
    pipeline.sync_before_exit();
  } else {
    setmaxnreg_inc<232>();
    const int k_tiles = gpu::ceil_div(p.k, SWIZZLE_BYTES / sizeof(In));
    TmaStoreEpilogue<Out, TILE_N / 2> epilogue(maps.out, shared.epilogue[warp]);
    each_tile(work, [&](Tile at) {
      float acc[TILE_N / 2];
      at.row += warp * WARP_ROWS;
      if constexpr (sizeof(In) == 1) {
        consumer_main_loop_fp8(acc, k_tiles, warp / 4, shared, pipeline);
        if (at.row >= at.row_end) return;
        apply_epilogue<In, Out>(p, at, acc);
      } else {
        const int last = consumer_main_loop<In, TILE_N, A_K_MAJOR, B_K_MAJOR>(
            acc, k_tiles, warp / 4, shared, pipeline, epilogue);
        const Bias<Out, TILE_N / 2> bias(p, at);
        wgmma_wait(acc);
        pipeline.consumer_release(last);
        if (at.row >= at.row_end) return;
        apply_epilogue<In, Out>(p, at, acc, &bias);
      }
      // TMA clips at the tensor's last row, but would not clip at a group's.
      if (sizeof(Out) == 2 && has_out_map &&
          (at.row + WARP_ROWS <= at.row_end || at.row_end == p.m)) {
        epilogue.put(p, at, acc);
        if (sizeof(In) == 1) epilogue.flush();  // fp8's partial sums need the registers
      } else {
        store_direct<Out>(p, at, acc);
      }
    });
    if (sizeof(In) > 1) epilogue.flush();
    tma_store_wait<0>();
    pipeline.sync_before_exit();
  }
#endif
}

template <class In, class Out, int TILE_N, bool A_K_MAJOR, bool B_K_MAJOR>
KernelResult start(const KernelCall& call, const Product& p, const Layouts& layouts, int blocks) {
  const auto kernel = persistent_gemm_kernel<In, Out, TILE_N, A_K_MAJOR, B_K_MAJOR>;
  const gpu::BlockShape shape{THREADS, sizeof(SharedStorage<TILE_N>), blocks};
  const int64_t resident = gpu::capacity(reinterpret_cast<const void*>(kernel), shape);
  if (resident == 0) return declined("a block does not fit this card");
  const Layout out{p.out, sizeof(Out), p.n, p.m, p.batches, p.n, p.m * p.n};
  // A box's last 16 bytes are written whole, even past the width.
  const bool has_out_map = sizeof(Out) == 2 && p.n % 8 == 0 && out.suits_tma();
  const TensorMaps maps{layouts.a.map(TILE_M), layouts.b.map(SharedStorage<TILE_N>::PART),
                        layouts.up.map(SharedStorage<TILE_N>::PART),
                        has_out_map ? tensor_map(out, WARP_ROWS) : CUtensorMap{}};
  const int64_t clusters = std::min(resident, TileScheduler(p, TILE_M * blocks, TILE_N).count(p));
  static const std::string SIZE = "128x" + std::to_string(TILE_N);
  static const std::string NAMES[] = {"wgmma_" + SIZE, "wgmma_2x" + SIZE};
  return gpu::launch_shaped(call, NAMES[blocks - 1].c_str(), kernel, clusters * blocks, shape, maps,
                            p, blocks, has_out_map);
}

template <class In, class Out, int TILE_N>
KernelResult start_for_layouts(const KernelCall& call, const Product& p, const Layouts& layouts,
                               int blocks) {
  if constexpr (sizeof(In) == 1) {
    return start<In, Out, TILE_N, true, true>(call, p, layouts, blocks);
  } else if constexpr (sizeof(In) == 2) {
    return with_flag(layouts.a.is_k_major, [&](auto a) {
      return with_flag(layouts.b.is_k_major, [&](auto b) {
        return start<In, Out, TILE_N, decltype(a)::value, decltype(b)::value>(call, p, layouts,
                                                                              blocks);
      });
    });
  } else {
    return declined(NEEDS_HOPPER);
  }
}

}  // namespace

KernelResult wgmma_gemm(const KernelCall& call, const Product& p, int columns, int blocks) {
  if (columns == 64 && p.is_gated()) return declined("a gated tile needs 128 columns");
  const std::optional<Layouts> layouts = Layouts::of(call, p);
  if (!layouts) return declined(NEEDS_HOPPER);
  return dispatch_types<__half, __nv_bfloat16>(call, [&](auto in, auto out) {
    using In = typename decltype(in)::Type;
    using Out = typename decltype(out)::Type;
    const auto run = columns == 256   ? start_for_layouts<In, Out, 256>
                     : columns == 128 ? start_for_layouts<In, Out, 128>
                                      : start_for_layouts<In, Out, 64>;
    return run(call, p, *layouts, blocks);
  });
}

}  // namespace flbench::matmul

// SPDX-License-Identifier: Apache-2.0
// Split-K GEMM on Hopper, for outputs with too few tiles to fill the SMs: few tokens, or a narrow
// layer. The bound is the rate at which the SMs can take in the operands.
//
// The operands are swapped, so the weight has wgmma's 64-row side and the tokens its flexible side.
// A cluster takes one tile, and each of its blocks a range of K. Each 16 rows of the tile have an
// *owner*, a warp in one of the blocks. The other blocks send it their fp32 sums through
// distributed shared memory, and it adds them in a fixed order. So there is no second kernel and no
// workspace.
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/tile/cluster_sums.cuh"
#include "ops_optimized/common/gpu/tile/raster.h"
#include "ops_optimized/matmul/gpu/kernels.cuh"
#include "ops_optimized/matmul/gpu/main_loop.cuh"
#include "ops_optimized/matmul/gpu/wgmma_epilogue.cuh"

namespace flbench::matmul {
namespace {

using hopper::LANES;

constexpr int MAX_CONSUMERS = MAX_ROWS / tile::WARP_ROWS;
constexpr int MAX_THREADS = (MAX_PRODUCERS + MAX_CONSUMERS) * LANES;

/// The stages follow it. After the main loop, their memory has the slots that owners receive in.
struct SharedStorage {
  tile::StoreBuffer stores[MAX_CONSUMERS];
  hopper::Pipeline::Barriers barriers[MAX_STAGES];
  hopper::Mbarrier arrivals[MAX_CONSUMERS];
};

/// Blocks count through the splits, then the raster's tiles, then the batch.
struct Grid {
  int consumers;
  int owners;  ///< In a gated tile the other half of the warps have up's sums, and own nothing.
  int width, steps;
  tile::Divisor splits, tiles_in_batch;
  tile::Raster<tile::Divisor> raster;

  /// One from each other block, and in a gated tile then one for each block's part of up.
  __host__ __device__ int slots_of_owner() const {
    return owners < consumers ? 2 * splits - 1 : splits - 1;
  }
};

#if FLBENCH_GPU_WGMMA

/// Returns whether this warp is an owner, whose accumulator then has the whole sums.
template <bool IS_GATED>
__device__ __forceinline__ bool reduce(Accumulator& acc, int width, const Grid& grid, int warp,
                                       int rank, SharedStorage& shared, char* stages) {
  const bool is_up = IS_GATED && warp >= grid.owners;
  const int owner = is_up ? warp - grid.owners : warp;
  const int place = owner / grid.splits;
  const int block = owner - place * grid.splits;
  const int bytes = tile::slot_bytes(width);
  char* slots = stages + place * grid.slots_of_owner() * bytes;
  hopper::Mbarrier& arrival = shared.arrivals[owner];
  hopper::cluster_sync();  // every block has finished with its stages
  if (is_up || block != rank) {
    const int slot = is_up ? grid.splits - 1 + rank : rank < block ? rank : rank - 1;
    tile::send_to_block(acc, width, block, slots + slot * bytes, arrival);
    return false;
  }
  if (hopper::elect_one()) arrival.arrive_expect_tx(grid.slots_of_owner() * bytes);
  arrival.wait(0);
#pragma unroll 1
  for (int i = 1; i < grid.splits; ++i, slots += bytes) tile::add_slot(acc, width, slots);
  if constexpr (IS_GATED) {
#pragma unroll
    for (int i = acc.COUNT / 2; i < acc.COUNT; ++i) acc.values[i] = 0;
#pragma unroll 1
    for (int i = 0; i < grid.splits; ++i, slots += bytes)
      tile::add_slot<MAX_WIDTH / 2>(acc, width, slots);
  }
  return true;
}

#endif

/// `p` is the transposed GEMM.
template <class T, bool LEFT_K_MAJOR, bool RIGHT_K_MAJOR, bool FUSES>
__global__ void __launch_bounds__(MAX_THREADS)
    gemm_kernel(const Grid grid, const __grid_constant__ StageLoads loads,
                const __grid_constant__ Product p) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(hopper::BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<SharedStorage*>(memory);
  char* stages = memory + sizeof(shared);
  const int warp = hopper::warp_uniform(static_cast<int>(threadIdx.x / LANES));
  const int producer = warp - grid.consumers;
  hopper::Pipeline pipeline(shared.barriers, loads.stages, 1);
  if (producer >= 0) {
    loads.prefetch_maps(producer);
  } else {
    if (threadIdx.x % LANES == 0) shared.arrivals[warp].init(1);
    pipeline.initialize(warp, grid.consumers, grid.consumers, loads.operand_count);
  }
  const int index = static_cast<int>(blockIdx.x) / grid.splits;
  const int rank = blockIdx.x - index * grid.splits;
  const int batch = index / grid.tiles_in_batch;
  const auto [down, across] = grid.raster.locate(index - batch * grid.tiles_in_batch);
  Tile at{batch, batch, down * grid.owners * tile::WARP_ROWS, across * grid.width, 0};
  const int begin = grid.steps * rank / grid.splits;
  const int end = grid.steps * (rank + 1) / grid.splits;
  const bool reduces = grid.slots_of_owner() > 0;
  if (producer >= 0) {
    Producer<T> own(loads, producer, stages, pipeline);
    start_after_setup(pipeline);
    own.load(batch, own.is_left() ? at.row : at.column, begin, end);
    if (reduces) hopper::cluster_sync();
    exit_producer();
  }
  start_after_setup(pipeline);

  at.row += warp * tile::WARP_ROWS;
  at.row_end = p.m;
  const int width = grid.width;
  WgmmaEpilogue<T, T, true, FUSES> epilogue(p, shared.stores[warp], true);
  const typename decltype(epilogue)::Fragments fragments(p, at, width);
  fragments.prefetch_addend();
  Accumulator acc[1];
  MainLoop<T, LEFT_K_MAJOR, RIGHT_K_MAJOR, tile::WIDTH_STEP>(loads, stages, pipeline)
      .consume(acc, warp / 4 * tile::WARPGROUP_ROWS, width, end - begin);
  if (FUSES && p.is_gated()) {
    if (!reduce<true>(acc[0], width, grid, warp, rank, shared, stages)) return;
  } else if (reduces && !reduce<false>(acc[0], width, grid, warp, rank, shared, stages)) {
    return;
  }
  if (fragments.is_empty()) return;
  epilogue.finish(acc[0], fragments, at);
  epilogue.store().flush();
#endif
}

using Kernel = void (*)(Grid, StageLoads, Product);

template <class T>
Kernel kernel_for(const Layouts& layouts, bool fuses) {
  if (fuses) return gemm_kernel<T, true, true, true>;
  return with_flag(layouts.a.is_k_major, [&](auto a) {
    return with_flag(layouts.b.is_k_major, [&](auto b) -> Kernel {
      return gemm_kernel<T, decltype(b)::value, decltype(a)::value, false>;
    });
  });
}

}  // namespace

int split_k_capacity(int splits) {
  const auto* kernel = reinterpret_cast<const void*>(gemm_kernel<__nv_bfloat16, true, true, false>);
  return gpu::capacity(kernel, {MAX_THREADS, MAX_SHARED_BYTES, splits});
}

KernelResult split_k_gemm(const KernelCall& call, const Product& p, const Layouts& layouts,
                          const Plan& plan, const char* name) {
  const Kernel kernel = call.inputs[0].dtype == DType::F16
                            ? kernel_for<__half>(layouts, !is_unfused(p))
                            : kernel_for<__nv_bfloat16>(layouts, !is_unfused(p));
  const int rows = p.is_gated() ? plan.rows / 2 : plan.rows;
  const int steps = gpu::ceil_div(p.k, tile::TILE_K<__half>);
  const int down = gpu::ceil_div(p.n, rows);
  const int across = gpu::ceil_div(p.m, plan.width);
  const Grid grid{plan.rows / tile::WARP_ROWS,
                  rows / tile::WARP_ROWS,
                  plan.width,
                  steps,
                  std::min(plan.splits, steps),
                  down * across,
                  {down, across, rows, plan.width}};
  StageLoads loads = StageLoads::of(layouts, plan, p, sizeof(SharedStorage));
  loads.stages = std::min<int>(loads.stages, gpu::ceil_div(grid.steps, grid.splits) + 1);
  const int slots = gpu::ceil_div(grid.owners, grid.splits) * grid.slots_of_owner();
  const int bytes =
      std::max(loads.stages * loads.stage_bytes, slots * tile::slot_bytes(plan.width));
  const gpu::BlockShape shape{static_cast<unsigned>((grid.consumers + loads.producers) * LANES),
                              static_cast<int>(sizeof(SharedStorage)) + bytes, grid.splits,
                              overlaps_previous(layouts)};
  if (gpu::capacity(reinterpret_cast<const void*>(kernel), shape) == 0)
    return declined("a block does not fit this card");
  return gpu::launch_shaped(call, name, kernel, p.batches * grid.tiles_in_batch * grid.splits,
                            shape, grid, loads, transposed(p));
}

}  // namespace flbench::matmul

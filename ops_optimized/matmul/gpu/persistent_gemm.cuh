// SPDX-License-Identifier: Apache-2.0
// Persistent, warp-specialized GEMM on Hopper. The bound is the tensor cores, and the power that
// feeding them takes.
//
// The producers run the tile scheduler and fill the stages. Two cooperative consumer
// warpgroups run wgmma on 64 rows each. Against wave quantization, the tile's width is any multiple
// of 16, the operands may be swapped, and the last waves may be scheduled by stream-K. The epilogue
// works in fp32 and rounds once. With 16-bit operands, its store overlaps the next main loop.
#pragma once

#include "ops_optimized/common/gpu/hopper/value_pipeline.cuh"
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/tile/partial_sums.cuh"
#include "ops_optimized/common/gpu/tile/stream_k.h"
#include "ops_optimized/matmul/gpu/group_search.cuh"
#include "ops_optimized/matmul/gpu/kernels.cuh"
#include "ops_optimized/matmul/gpu/main_loop.cuh"
#include "ops_optimized/matmul/gpu/wgmma_epilogue.cuh"

namespace flbench::matmul::persistent {

using hopper::LANES;

constexpr int CONSUMER_WARPS = MAX_ROWS / tile::WARP_ROWS;
constexpr int THREADS = hopper::WARPGROUP + CONSUMER_WARPS * LANES;

/// A tile with no rows marks the end.
struct Work {
  Tile tile;
  tile::Piece piece;
};

/// The stages follow it.
struct SharedStorage {
  tile::StoreBuffer stores[CONSUMER_WARPS];
  hopper::Pipeline::Barriers barriers[MAX_STAGES];
  hopper::ValuePipeline<Work>::Storage next_work;
};

/// A cluster's tile is `rows` by `columns` of results.
struct Grid {
  int width;  ///< Of a block's tile, counting up's columns too.
  Multicast multicast;
  int rows, columns;
  int tiles;
  tile::Divisor tiles_in_batch;
  tile::Raster<tile::Divisor> raster;
  TileScheduler groups;  ///< In place of those three, for a grouped GEMM.
  tile::StreamK schedule;
  tile::PartialSums<MAX_WIDTH>* partials;  ///< [blocks, CONSUMER_WARPS], for stream-K.
  const int32_t* k_ends;
  bool stores_vectors;

  __host__ __device__ int blocks() const { return multicast == Multicast::None ? 1 : 2; }
};

#if FLBENCH_GPU_WGMMA

/// Every producer runs the scheduler, and finds its first piece while the consumers set up the
/// pipeline. One broadcasts the work, so that the consumers spend no time or registers on
/// scheduling.
template <class In, bool MAY_BE_GROUPED, bool MAY_BE_RAGGED>
__device__ void produce(const Product& p, const Grid& grid, Producer<In> producer,
                        const hopper::Pipeline& pipeline, hopper::ValuePipeline<Work>& next_work,
                        bool broadcasts) {
  bool has_started = false;
  const auto announce = [&](const Work& work) {
    if (!has_started) start_after_setup(pipeline);
    has_started = true;
    if (broadcasts) next_work.push_by_warp(work);
  };
  const int rank = blockIdx.x & (grid.blocks() - 1);
  TileScheduler groups = grid.groups;
  grid.schedule.each_piece(blockIdx.x >> (grid.blocks() - 1), [&](int index, tile::Piece piece) {
    Tile at;
    if (MAY_BE_GROUPED && p.ends != nullptr) {
      if (!find_by_warp(groups, p, index, at)) return false;
    } else {
      if (index >= grid.tiles) return false;
      const int batch = index / grid.tiles_in_batch;
      const auto [down, across] = grid.raster.locate(index - batch * grid.tiles_in_batch);
      at = {batch, batch, down * grid.rows, across * grid.columns, static_cast<int>(p.m)};
    }
    if (grid.multicast == Multicast::Right) at.row += rank * grid.rows / 2;
    if (grid.multicast == Multicast::Left) at.column += rank * grid.columns / 2;
    const int line = producer.is_left() ? at.row : at.column;
    if (MAY_BE_RAGGED && grid.k_ends != nullptr) {
      // Whatever the ends hold, no load leaves the operands. An empty K loads one k-tile of zeros.
      const int end = min(max(grid.k_ends[at.batch], 0), static_cast<int>(p.k));
      const int begin = at.batch == 0 ? 0 : min(max(grid.k_ends[at.batch - 1], 0), end);
      const int steps = max(1, (end - begin + tile::TILE_K<In> - 1) / tile::TILE_K<In>);
      announce({at, {0, steps, 0}});
      producer.load_ragged(line, hopper::Span::ragged(begin, end - begin), steps);
    } else {
      announce({at, piece});
      producer.load(producer.is_left() ? at.batch : at.group, line, piece.begin, piece.end, rank);
    }
    return true;
  });
  announce({});
}

template <class In, class Out, bool SWAPPED, bool FUSES, Activation ACTIVATION>
class Consumer {
 public:
  __device__ Consumer(const Product& p, const Grid& grid, SharedStorage& shared, int warp)
      : p_(p), grid_(grid), warp_(warp), epilogue_(p, shared.stores[warp], grid.stores_vectors) {}

  template <class Loop>
  __device__ __forceinline__ void run(Loop& loop, hopper::ValuePipeline<Work>& next_work) {
    auto& store = epilogue_.store();
    for (Work work = next_work.pop(); work.tile.row_end > 0; work = next_work.pop()) {
      Tile& at = work.tile;
      const int steps = work.piece.end - work.piece.begin;
      const int group_row = warp_ / 4 * tile::WARPGROUP_ROWS;
      const int width = grid_.width;
      if (at.row + group_row >= at.row_end || at.column >= p_.n) {
        loop.skip(steps);
        continue;
      }
      at.row += warp_ * tile::WARP_ROWS;
      const Epilogue<Out, MAX_WIDTH> fragments(p_, at, is_gated() ? width / 2 : width);
      epilogue_.start(fragments);
      Accumulator acc[1];
      if constexpr (DEFERS) {
        loop.consume(acc, group_row, width, steps, store);
        store.release();
      } else {
        loop.consume(acc, group_row, width, steps);
      }
      if (fragments.is_empty()) {
        // The warp stores no rows, but in as many steps as the rest of its warpgroup.
        if (DEFERS && work.piece.end >= grid_.schedule.steps)
          store.aim(static_cast<Out*>(p_.out), 0, fragments.columns());
        continue;
      }
      if (!fix_up(acc[0], work.piece, width)) continue;
      if (is_gated()) move_up_to_second_half(acc[0], width);
      epilogue_.finish(acc[0], fragments, at);
      if (!DEFERS && sizeof(Out) == 2) store.flush();
    }
    if (DEFERS) store.flush();
  }

 private:
  /// fp8's partial sums need the registers.
  static constexpr bool DEFERS = sizeof(In) == 2;

  __device__ bool is_gated() const { return epilogue_.is_gated(); }

  __device__ __forceinline__ bool fix_up(Accumulator& acc, const tile::Piece& piece,
                                         int width) const {
    auto* own = grid_.partials + blockIdx.x * CONSUMER_WARPS + warp_;
    return own->fix_up(acc, width, piece, grid_.schedule.steps, grid_.blocks() * CONSUMER_WARPS);
  }

  __device__ __forceinline__ static void move_up_to_second_half(Accumulator& acc, int width) {
    tile::with_width<MIN_PERSISTENT_WIDTH, MAX_WIDTH, 2 * tile::WIDTH_STEP>(width, [&](auto fixed) {
      constexpr int HALF = decltype(fixed)::value / 4;
#pragma unroll
      for (int i = HALF - 1; i >= 0; --i) acc.values[acc.COUNT / 2 + i] = acc.values[HALF + i];
    });
  }

  const Product& p_;
  const Grid& grid_;
  int warp_;
  WgmmaEpilogue<In, Out, SWAPPED, FUSES, ACTIVATION> epilogue_;
};

#endif

template <class In, class Out, bool LEFT_K_MAJOR, bool RIGHT_K_MAJOR, bool SWAPPED, bool FUSES,
          Activation ACTIVATION = Activation::None>
__global__ void __launch_bounds__(THREADS, 1)
    gemm_kernel(const __grid_constant__ Grid grid, const __grid_constant__ StageLoads loads,
                const __grid_constant__ Product p) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(hopper::BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<SharedStorage*>(memory);
  char* stages = memory + sizeof(shared);
  const int warp = hopper::warp_uniform(static_cast<int>(threadIdx.x / LANES));
  const int producer = warp - CONSUMER_WARPS;
  hopper::ValuePipeline<Work> next_work(shared.next_work, CONSUMER_WARPS * LANES);
  hopper::Pipeline pipeline(shared.barriers, loads.stages, grid.blocks());
  if (producer >= 0) {
    if (producer < loads.producers) loads.prefetch_maps(producer);
    hopper::setmaxnreg_dec<56>();
    if (producer < loads.producers) {
      produce<In, FUSES && LEFT_K_MAJOR, FUSES && !LEFT_K_MAJOR && !RIGHT_K_MAJOR>(
          p, grid, {loads, producer, stages, pipeline}, pipeline, next_work, producer == 0);
    } else {
      start_after_setup(pipeline);
    }
    pipeline.sync_before_exit();
    exit_producer();
  }
  pipeline.initialize(warp, CONSUMER_WARPS, CONSUMER_WARPS, loads.operand_count);
  start_after_setup(pipeline);
  hopper::setmaxnreg_inc<224>();
  MainLoop<In, LEFT_K_MAJOR, RIGHT_K_MAJOR, MIN_PERSISTENT_WIDTH> loop(loads, stages, pipeline);
  Consumer<In, Out, SWAPPED, FUSES, ACTIVATION>(p, grid, shared, warp).run(loop, next_work);
  pipeline.sync_before_exit();
#endif
}

using Kernel = void (*)(Grid, StageLoads, Product);

/// `fuses` is for all that needs more than a bias, an activation and vector stores, such as a
/// grouped GEMM. No swapped kernel fuses or has an activation.
template <class In, class Out>
Kernel kernel_for(const Layouts& layouts, bool is_swapped, bool fuses, Activation activation) {
  if constexpr (sizeof(In) == 2) {
    // A linear layer's layout has a short kernel for each activation.
    if (!fuses && layouts.a.is_k_major && layouts.b.is_k_major) {
      if (activation == Activation::Gelu)
        return gemm_kernel<In, Out, true, true, false, false, Activation::Gelu>;
      if (activation == Activation::GeluTanh)
        return gemm_kernel<In, Out, true, true, false, false, Activation::GeluTanh>;
      if (activation == Activation::Swiglu)
        return gemm_kernel<In, Out, true, true, false, false, Activation::Swiglu>;
    }
    fuses = fuses || activation != Activation::None;
    return with_flag(layouts.a.is_k_major, [&](auto a) {
      return with_flag(layouts.b.is_k_major, [&](auto b) -> Kernel {
        constexpr bool A = decltype(a)::value;
        constexpr bool B = decltype(b)::value;
        return is_swapped ? gemm_kernel<In, Out, B, A, true, false>
               : fuses    ? gemm_kernel<In, Out, A, B, false, true>
                          : gemm_kernel<In, Out, A, B, false, false>;
      });
    });
  } else {
    return gemm_kernel<In, Out, true, true, false, true>;
  }
}

// Each of the slow ones to compile has a file of its own.
extern template Kernel kernel_for<__half, __half>(const Layouts&, bool, bool, Activation);
extern template Kernel kernel_for<__nv_bfloat16, __nv_bfloat16>(const Layouts&, bool, bool,
                                                                Activation);

}  // namespace flbench::matmul::persistent

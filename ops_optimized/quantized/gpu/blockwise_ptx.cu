// SPDX-License-Identifier: Apache-2.0
// The block-scaled fp8 GEMM on Hopper. With many rows the bound is the tensor cores, and with few
// it is the bandwidth at which the weight is read.
//
// It is persistent and warp-specialized. A producer warp fills a ring of stages by TMA, with one
// block of K in each. A consumer warpgroup sums that block on the tensor cores, and then scales the
// sum into its fp32 accumulator while the other warpgroup multiplies. Pairs of blocks multicast the
// weight. Too few tiles are cut by split-K.
#include <algorithm>

#include "ops_optimized/common/gpu/tile/warp_store.cuh"
#include "ops_optimized/quantized/gpu/blockwise_tiles.cuh"

namespace flbench::quantized {
namespace {

namespace hopper = gpu::hopper;
using namespace gpu::tile;
using hopper::LANES;

constexpr int CONSUMER_WARPS = SplitK::WARPS;
constexpr int THREADS = CONSUMER_WARPS * LANES + hopper::WARPGROUP;

struct Params {
  CUtensorMap a, weight, out;
  BlockwiseGemm p;
  TileGrid grid;
  int box_rows;  ///< Of a. TMA is slow to fill the rows that a short one lacks.
  bool stores_by_tma;
};

template <int WIDTH>
struct Shared {
  static constexpr int PARTS = WIDTH / BLOCK;
  static constexpr int STAGES = PARTS == 1 ? 6 : 4;

  struct Stage {
    char a[2][hopper::BOX64_BYTES];
    char weight[PARTS][BLOCK * hopper::SWIZZLE_BYTES];
  };

  Stage stages[STAGES];
  WarpStore<2>::Storage stores[CONSUMER_WARPS];
  hopper::Pipeline::Barriers barriers[STAGES];
  hopper::Mbarrier arrivals[CONSUMER_WARPS];
};

#if FLBENCH_GPU_WGMMA

template <int WIDTH>
__device__ void produce(const Params& params, Shared<WIDTH>& shared, hopper::Pipeline& pipeline) {
  const TileGrid& grid = params.grid;
  const int rank = blockIdx.x & (grid.pair - 1);
  each_tile(params.p, grid, [&](const Tile& tile) {
    if (tile.group == params.p.groups) return;
    const int boxes = (tile.end > tile.row) + (tile.end > tile.row + WARPGROUP_ROWS);
    const int bytes = (boxes * params.box_rows + WIDTH) * hopper::SWIZZLE_BYTES;
#pragma unroll 1
    for (int k = grid.split.begin() * BLOCK, end = grid.split.end() * BLOCK; k < end; k += BLOCK) {
      hopper::produce(pipeline, bytes, [&](int n, hopper::Mbarrier& full) {
        auto& stage = shared.stages[n];
#pragma unroll
        for (int part = 0; part < shared.PARTS; ++part) {
          if (grid.pair > 1 && part != rank) continue;
          hopper::tma_load(stage.weight[part], params.weight,
                           {k, tile.column + part * BLOCK, tile.group}, full, grid.pair);
        }
#pragma unroll
        for (int box = 0; box < 2; ++box) {
          if (box < boxes)
            hopper::tma_load(stage.a[box], params.a, {k, tile.row + box * WARPGROUP_ROWS, 0}, full);
        }
      });
    }
  });
}

/// The scales of a thread's two rows, and of the tile's blocks of columns. They come straight from
/// global memory. The four lanes that share a row each load another step's.
template <int PARTS>
class Scales {
 public:
  static constexpr int STEPS = 4;

  struct Loaded {
    /// For one of the steps, that of each part of the tile times that of each row.
    __device__ void multiply(int place, float (&products)[PARTS][2]) const {
#pragma unroll
      for (int i = 0; i < 2 * PARTS; ++i)
        products[i / 2][i % 2] = __shfl_sync(~0U, values[i % 2] * values[2 + i / 2], place, STEPS);
    }

    float values[2 + PARTS];
  };

  __device__ Scales(const BlockwiseGemm& p, const Tile& tile, int row)
      : stride_(p.scale_block_stride), last_((p.k - 1) / BLOCK) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      sources_[half] = p.a_scales + min(row + 8 * half, p.m - 1) * p.scale_row_stride;
#pragma unroll
    for (int part = 0; part < PARTS; ++part)
      sources_[2 + part] = p.scales_of_column(tile.group, min(tile.column + part * BLOCK, p.n - 1));
  }

  __device__ Loaded load(int first) const {
    const int step = min(first + lane() % STEPS, last_);
    Loaded loaded;
#pragma unroll
    for (int i = 0; i < 2 + PARTS; ++i)
      loaded.values[i] = __ldg(sources_[i] + (i < 2 ? step * stride_ : step));
    return loaded;
  }

 private:
  const float* sources_[2 + PARTS];
  int64_t stride_;
  int last_;
};

template <class Out, int WIDTH>
class Consumer {
 public:
  __device__ Consumer(const Params& params, Shared<WIDTH>& shared, hopper::Pipeline& pipeline,
                      int warp)
      : params_(params),
        p_(params.p),
        shared_(shared),
        pipeline_(pipeline),
        warp_(warp),
        store_(shared.stores[warp]) {}

  __device__ void run() {
    const SplitK& split = params_.grid.split;
    each_tile(p_, params_.grid, [&](const Tile& tile) {
      Accumulator<WIDTH> acc = {};
      const int row = tile.row + warp_ * WARP_ROWS;
      if (tile.group < p_.groups) {
        tile.row + warp_ / 4 * WARPGROUP_ROWS < tile.end ? main_loop(acc, tile, row) : skip();
      }
      if (split.reduce(acc, warp_, row < tile.end, shared_.stages[0].a[0], shared_.arrivals))
        epilogue(acc, tile, row);
    });
    store_.drain();
  }

 private:
  static constexpr int PARTS = Shared<WIDTH>::PARTS;

  /// The tensor cores idle unless a warpgroup is back before the other's wgmmas end. So all but the
  /// scaling happens while its own are in flight, the wait for the next stage too.
  __device__ __forceinline__ void main_loop(Accumulator<WIDTH>& acc, const Tile& tile, int row) {
    const int begin = params_.grid.split.begin(), end = params_.grid.split.end();
    if (begin >= end) return;
    const Scales<PARTS> scales(p_, tile, row + acc.row(0));
    auto held = scales.load(begin);
    pipeline_.consumer_wait();
#pragma unroll 1
    for (int first = begin;; first += scales.STEPS) {
      const auto next = scales.load(first + scales.STEPS);
#pragma unroll
      for (int place = 0; place < scales.STEPS; ++place) {
        const bool is_last = first + place + 1 == end;
        multiply_block(acc, held, place, is_last);
        if (is_last) return;
      }
      held = next;
    }
  }

  __device__ __forceinline__ void multiply_block(Accumulator<WIDTH>& acc,
                                                 const typename Scales<PARTS>::Loaded& scales,
                                                 int place, bool is_last) {
    const int index = pipeline_.stage();
    auto& stage = shared_.stages[index];
    float products[PARTS][2];
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      Accumulator<BLOCK> sum;
      hopper::wgmma_k_tile<uint8_t, true, true>(sum.values, stage.a[warp_ / 4], stage.weight[part],
                                                false);
      hopper::wgmma_commit();
      if (part == 0) scales.multiply(place, products);
      hopper::fence_operand(products[part]);
      if (part == PARTS - 1) {
        pipeline_.advance();
        if (!is_last) pipeline_.consumer_wait();
      }
      hopper::wgmma_wait(sum.values);
      if (part == PARTS - 1) pipeline_.consumer_release(index);
      auto& own = reinterpret_cast<float(&)[sum.COUNT]>(acc.values[part * sum.COUNT]);
#pragma unroll
      for (int i = 0; i < sum.COUNT; ++i)
        own[i] = fmaf(sum.values[i], products[part][half_of(i)], own[i]);
      hopper::fence_operand(own);
    }
  }

  /// For a warpgroup whose rows lie outside the group.
  __device__ void skip() {
    for (int step = params_.grid.split.begin(); step < params_.grid.split.end(); ++step) {
      pipeline_.consumer_wait();
      __syncwarp();
      pipeline_.consumer_release(pipeline_.stage());
      pipeline_.advance();
    }
  }

  __device__ __forceinline__ void epilogue(Accumulator<WIDTH>& acc, const Tile& tile, int row) {
    const int columns = p_.n - tile.column;
    if (p_.bias != nullptr && tile.group < p_.groups) {
      const Out* bias = static_cast<const Out*>(p_.bias) + int64_t{tile.group} * p_.n + tile.column;
      acc.each(columns,
               [&](int i) { acc.values[i] += float(bias[min(acc.column(i), columns - 1)]); });
    }
    if constexpr (sizeof(Out) == 2) {
      if (params_.stores_by_tma) {
        const TileCoord at{hopper::Span::ragged(row, tile.end - row), 0, 0};
        return store_.store<Out>(params_.out, at, acc.values, {1, 1}, tile.column);
      }
    }
    Out* out = static_cast<Out*>(p_.out) + int64_t{row} * p_.n + tile.column;
    acc.each(columns, [&](int i) {
      if (row + acc.row(i) < tile.end && acc.column(i) < columns)
        out[int64_t{acc.row(i)} * p_.n + acc.column(i)] = Out(acc.values[i]);
    });
  }

  const Params& params_;
  const BlockwiseGemm& p_;
  Shared<WIDTH>& shared_;
  hopper::Pipeline& pipeline_;
  int warp_;
  WarpStore<2> store_;
};

#endif

template <class Out, int WIDTH>
__global__ void __launch_bounds__(THREADS, 1)
    blockwise_kernel(const __grid_constant__ Params params) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(hopper::BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<Shared<WIDTH>*>(memory);
  static_assert(SplitK::SLOTS * slot_bytes(WIDTH) <= sizeof(shared.stages));
  const int warp = hopper::warp_uniform(static_cast<int>(threadIdx.x) / LANES);
  if (threadIdx.x == THREADS - 1) SplitK::initialize(shared.arrivals);
  if (warp == CONSUMER_WARPS && lane() < 2) hopper::prefetch_tensor_map((&params.a)[lane()]);
  hopper::Pipeline pipeline(shared.barriers, shared.STAGES, CONSUMER_WARPS, params.grid.pair);
  if (warp >= CONSUMER_WARPS) {
    hopper::setmaxnreg_dec<40>();
    if (warp == CONSUMER_WARPS) produce(params, shared, pipeline);
    __syncwarp();
  } else {
    hopper::setmaxnreg_inc<232>();
    Consumer<Out, WIDTH>(params, shared, pipeline, warp).run();
  }
  pipeline.sync_before_exit();
#endif
}

/// It runs beside the GEMM, which stays in range whatever the ends hold.
__global__ void check_ends(const BlockwiseGemm p) {
  gpu::launch_dependents();
  for (int group = threadIdx.x; group < p.groups; group += blockDim.x) check_end(p, group);
}

template <class Out, int WIDTH>
KernelResult start(const KernelCall& call, const BlockwiseGemm& p, int pair) {
  const auto* kernel = reinterpret_cast<const void*>(blockwise_kernel<Out, WIDTH>);
  gpu::BlockShape shape{THREADS, sizeof(Shared<WIDTH>), pair};
  const int rows = pair * GEMM_ROWS;
  const int64_t down =
      gpu::ceil_div(p.m, rows) + (p.ends == nullptr ? 0 : std::min(p.groups, p.m - 1));
  const int64_t across = gpu::ceil_div(p.n, WIDTH);
  if (down * across >= 1 << 30) return declined("it has 2^30 tiles");
  const auto tiles = static_cast<int>(down * across);
  const auto steps = static_cast<int>(blocks_in(p.k));
  const SplitK split =
      pair == 1 ? SplitK::of(kernel, shape, tiles, steps, 4) : SplitK::of(1, steps);
  shape.cluster *= split.blocks;
  const int clusters = std::min(tiles, gpu::capacity(kernel, shape));
  if (clusters == 0) return declined("a block does not fit this card");
  const int box_rows = std::min(p.m, WARPGROUP_ROWS);
  const hopper::Layout out{p.out, sizeof(Out), p.n, p.m, 1, p.n, 0};
  const bool stores_by_tma = sizeof(Out) == 2 && p.n % 8 == 0 && out.suits_tma();
  const Params params{
      hopper::tensor_map({p.a, 1, p.k, p.m, 1, p.k, 0}, box_rows),
      hopper::tensor_map({p.weight, 1, p.k, p.n, p.groups, p.k, int64_t{p.n} * p.k}, BLOCK),
      stores_by_tma ? hopper::ragged_tensor_map(out, WARP_ROWS) : CUtensorMap{},
      p,
      {WIDTH,
       pair,
       split,
       clusters,
       tiles,
       {static_cast<int>(down), static_cast<int>(across), rows, WIDTH},
       static_cast<int>(across)},
      box_rows,
      stores_by_tma};
  if (p.ends != nullptr) {
    const KernelResult checked = gpu::launch(call, "", check_ends, 1, 256, p);
    if (checked.code != KernelResult::Ran) return checked;
    shape.is_dependent = true;
  }
  return gpu::launch_shaped(call, split.blocks > 1 ? "wgmma_split_k" : "wgmma_persistent",
                            blockwise_kernel<Out, WIDTH>, clusters * shape.cluster, shape, params);
}

KernelResult blockwise_scaled_mm(const KernelCall& call) {
  if (!hopper::is_usable(call)) return declined("needs Hopper");
  const BlockwiseGemm p(call);
  // A wide tile costs less than two narrow ones, but may leave more of the last wave idle.
  constexpr double WIDE_COST = 1.65;
  const int64_t group_rows = gpu::ceil_div(p.m, std::min(p.groups, p.m));
  const int64_t down = gpu::ceil_div(group_rows, GEMM_ROWS) * std::min(p.groups, p.m);
  const auto waves = [&](int width) {
    return gpu::ceil_div(down * gpu::ceil_div(p.n, width), call.device->processors);
  };
  const bool is_wide = WIDE_COST * waves(2 * BLOCK) < waves(BLOCK);
  // A pair wastes a tile at the end of a group whose count of them is odd.
  const bool pairs = group_rows >= 6 * GEMM_ROWS || (p.ends == nullptr && down % 2 == 0);
  return gpu::dispatch_float(call.outputs[0].dtype, [&](auto tag) {
    using Out = typename decltype(tag)::Type;
    return is_wide ? start<Out, 2 * BLOCK>(call, p, pairs ? 2 : 1) : start<Out, BLOCK>(call, p, 1);
  });
}

FLBENCH_KERNEL("blockwise_scaled_mm", FLBENCH_GPU_PLATFORM, "optimized", blockwise_scaled_mm);

}  // namespace
}  // namespace flbench::quantized

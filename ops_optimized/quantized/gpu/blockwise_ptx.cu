// SPDX-License-Identifier: Apache-2.0
// The block-scaled fp8 GEMM on Hopper. With many rows the bound is the tensor cores, and with few
// it is the bandwidth at which the weight is read.
//
// It is persistent and warp-specialized. A producer warp fills a ring of stages by TMA, with one
// block of K in each. A consumer warpgroup sums that block on the tensor cores, and then scales the
// sum into its fp32 accumulator while the other warpgroup multiplies. Pairs of blocks multicast the
// weight. A last wave that would leave SMs idle is cut by split-K or stream-K.
#include <algorithm>

#include "ops_optimized/common/gpu/tile/warp_store.cuh"
#include "ops_optimized/quantized/gpu/blockwise_scales.cuh"
#include "ops_optimized/quantized/gpu/blockwise_tiles.cuh"
#include "ops_optimized/quantized/gpu/schedule.cuh"

namespace flbench::quantized {
namespace {

namespace hopper = gpu::hopper;
using namespace gpu::tile;
using hopper::LANES;

constexpr int CONSUMER_WARPS = SplitK::WARPS;
constexpr int VECTOR = ScaleLines::VECTOR;
constexpr int THREADS = CONSUMER_WARPS * LANES + hopper::WARPGROUP;

struct Params {
  CUtensorMap a, weight, out;
  BlockwiseGemm p;
  GemmScales scales;
  TileGrid grid;
  void* partials;  ///< For stream-K, PartialSums for each consumer warp of each block.
  int box_rows;    ///< Of a. TMA is slow to fill the rows that a short one lacks.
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

  /// The aligned vectors that hold a step's scales.
  struct alignas(16) Scales {
    float of_rows[GEMM_ROWS + VECTOR];
    float of_parts[PARTS][VECTOR];
  };

  Stage stages[STAGES];
  typename WarpStore<PARTS>::Storage stores[CONSUMER_WARPS];
  Scales scales[STAGES];
  hopper::Pipeline::Barriers barriers[STAGES];
  hopper::Mbarrier scales_read[STAGES];  ///< Each consumer thread arrives, after its own loads.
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
    for (int k = tile.piece.begin * BLOCK; k < tile.piece.end * BLOCK; k += BLOCK) {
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

/// A second producer warp, so that the first need not wait for the scales to be packed.
template <int WIDTH>
__device__ void produce_scales(const Params& params, Shared<WIDTH>& shared,
                               hopper::Pipeline& pipeline) {
  constexpr int PARTS = Shared<WIDTH>::PARTS, VECTOR_BYTES = gpu::PACK_BYTES;
  const BlockwiseGemm& p = params.p;
  const ScaleLines &of_a = params.scales.of_a, &of_weight = params.scales.of_weight;
  if (params.scales.threads > 0) gpu::grid_dependency_wait();
  each_tile(p, params.grid, [&](const Tile& tile) {
    if (tile.group == p.groups) return;
    const int first = tile.row - tile.row % VECTOR;
    const int rows = min(tile.end - first, tile.row % VECTOR + GEMM_ROWS);
    const int row_bytes = max(rows + VECTOR - 1, 0) / VECTOR * VECTOR_BYTES;
    const float* of_parts[PARTS];
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      const int column = min(tile.column + part * BLOCK, p.n - 1);
      of_parts[part] =
          of_weight.data + (tile.group * blocks_in(p.n) + column / BLOCK) * of_weight.pitch;
    }
#pragma unroll 1
    for (int step = tile.piece.begin; step < tile.piece.end; ++step) {
      shared.scales_read[pipeline.stage()].wait(pipeline.parity() ^ 1);
      hopper::produce(pipeline, row_bytes + PARTS * VECTOR_BYTES, [&](int n, auto& full) {
        auto& scales = shared.scales[n];
        if (row_bytes > 0)
          hopper::bulk_load(scales.of_rows, of_a.data + step * of_a.pitch + first, row_bytes, full);
#pragma unroll
        for (int part = 0; part < PARTS; ++part)
          hopper::bulk_load(scales.of_parts[part], of_parts[part] + (step & -VECTOR), VECTOR_BYTES,
                            full);
      });
    }
  });
}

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
        store_(shared.stores[warp]),
        first_a_(low_word(shared.stages[0].a[warp / 4])),
        first_weight_(low_word(shared.stages[0].weight)) {}

  __device__ void run() {
    const SplitK& split = params_.grid.split;
    each_tile(p_, params_.grid, [&](const Tile& tile) {
      Accumulator<WIDTH> acc = {};
      const int row = tile.row + warp_ * WARP_ROWS;
      if (tile.group < p_.groups) {
        tile.row + warp_ / 4 * WARPGROUP_ROWS < tile.end ? main_loop(acc, tile) : skip(tile.piece);
      }
      const bool has_rows = row < tile.end;
      if (split.blocks > 1
              ? split.reduce(acc, warp_, has_rows, shared_.stages[0].a[0], shared_.arrivals)
              : has_rows && fix_up(acc, tile.piece))
        epilogue(unswapped(acc), tile, row);
      // Without it, ptxas keeps the main loop's descriptors out of the uniform registers.
      __syncwarp();
    });
    store_.drain();
  }

 private:
  static constexpr int PARTS = Shared<WIDTH>::PARTS;
  /// A descriptor counts in units of 16 bytes.
  static constexpr uint32_t STAGE_STEP = sizeof(typename Shared<WIDTH>::Stage) / 16;
  static constexpr uint32_t PART_STEP = BLOCK * hopper::SWIZZLE_BYTES / 16;

  /// What a warpgroup needs of a stage.
  struct Operands {
    uint32_t a, weight;  ///< The low words of their descriptors.
    float scales[PARTS][2];
  };

  /// The shuffle keeps the compiler from deriving it again in each step.
  __device__ static uint32_t low_word(const void* boxes) {
    return hopper::warp_uniform(static_cast<int>(hopper::smem_descriptor<true>(boxes, 0)));
  }

  /// The tensor cores idle unless a warpgroup is back before the other's wgmmas end. So all but the
  /// scaling happens while its own are in flight: the wait for the next stage, the loads of its
  /// scales, the descriptors' arithmetic and the loop's branch.
  __device__ __forceinline__ void main_loop(Accumulator<WIDTH>& acc, const Tile& tile) {
    int step = tile.piece.begin;
    if (step >= tile.piece.end) return;
    const int row = tile.row % VECTOR + warp_ * WARP_ROWS + acc.row(0);
    Accumulator<BLOCK> sum;
    Operands now = await_stage(row, step);
    multiply(sum, now, 0);
    const auto before_last_part = [&] {
#pragma unroll
      for (int part = 1; part < PARTS; ++part) {
        hopper::wgmma_wait(sum.values);
        promote(acc, sum, now, part - 1);
        multiply(sum, now, part);
      }
      const int stage = pipeline_.stage();
      pipeline_.advance();
      return stage;
    };
    const auto finish = [&](int stage) {
      hopper::wgmma_wait(sum.values);
      pipeline_.consumer_release(stage);
      promote(acc, sum, now, PARTS - 1);
    };
#pragma unroll 1
    while (++step < tile.piece.end) {
      const int stage = before_last_part();
      const Operands next = await_stage(row, step);
      finish(stage);
      now = next;
      multiply(sum, now, 0);
    }
    finish(before_last_part());
  }

  __device__ __forceinline__ Operands await_stage(int row, int step) {
    const int index = pipeline_.stage();
    Operands operands{first_a_ + index * STAGE_STEP, first_weight_ + index * STAGE_STEP, {}};
    pipeline_.consumer_wait();
    const auto& scales = shared_.scales[index];
    const float2 of_rows = {scales.of_rows[row], scales.of_rows[row + 8]};
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      const float of_part = scales.of_parts[part][step & (VECTOR - 1)];
      operands.scales[part][0] = of_rows.x * of_part;
      operands.scales[part][1] = of_rows.y * of_part;
    }
    shared_.scales_read[index].arrive();
    return operands;
  }

  __device__ __forceinline__ static void multiply(Accumulator<BLOCK>& sum, const Operands& operands,
                                                  int part) {
    const uint64_t high = hopper::smem_descriptor<true>(nullptr, 0) >> 32 << 32;
    hopper::wgmma_fence();
#pragma unroll
    for (int step = 0; step < hopper::K_STEPS; ++step) {
      hopper::wgmma_ss<uint8_t, true, true>(sum.values, high | (operands.a + 2 * step),
                                            high | (operands.weight + part * PART_STEP + 2 * step),
                                            step > 0);
    }
    hopper::wgmma_commit();
  }

  /// Neighbours are swapped in `acc`. The two registers that an FMA reads then lie in different
  /// banks, which matters since the other warpgroup's wgmmas take half of the banks' bandwidth.
  __device__ __forceinline__ static void promote(Accumulator<WIDTH>& acc,
                                                 const Accumulator<BLOCK>& sum,
                                                 const Operands& operands, int part) {
    auto& own = reinterpret_cast<float(&)[Accumulator<BLOCK>::COUNT]>(acc.values[part * sum.COUNT]);
#pragma unroll
    for (int i = 0; i < sum.COUNT; ++i)
      own[i ^ 1] = fmaf(sum.values[i], operands.scales[part][half_of(i)], own[i ^ 1]);
    hopper::fence_operand(own);
  }

  __device__ __forceinline__ static Accumulator<WIDTH> unswapped(const Accumulator<WIDTH>& acc) {
    Accumulator<WIDTH> ordered;
#pragma unroll
    for (int i = 0; i < acc.COUNT; ++i) ordered.values[i] = acc.values[i ^ 1];
    return ordered;
  }

  /// For a warpgroup whose rows lie outside the group.
  __device__ void skip(const Piece& piece) {
    for (int step = piece.begin; step < piece.end; ++step) {
      pipeline_.consumer_wait();
      shared_.scales_read[pipeline_.stage()].arrive();
      __syncwarp();
      pipeline_.consumer_release(pipeline_.stage());
      pipeline_.advance();
    }
  }

  __device__ __forceinline__ bool fix_up(Accumulator<WIDTH>& acc, const Piece& piece) {
    auto* own =
        static_cast<PartialSums<WIDTH>*>(params_.partials) + blockIdx.x * CONSUMER_WARPS + warp_;
    return own->fix_up(acc, WIDTH, piece, params_.grid.schedule.steps,
                       params_.grid.pair * CONSUMER_WARPS);
  }

  __device__ __forceinline__ void epilogue(Accumulator<WIDTH> acc, const Tile& tile, int row) {
    const int columns = p_.n - tile.column;
    if (p_.bias != nullptr && tile.group < p_.groups) {
      const Out* bias = static_cast<const Out*>(p_.bias) + int64_t{tile.group} * p_.n + tile.column;
      acc.each(columns,
               [&](int i) { acc.values[i] += float(bias[min(acc.column(i), columns - 1)]); });
    }
    if constexpr (sizeof(Out) == 2) {
      if (params_.stores_by_tma) {
        const TileCoord at{hopper::Span::ragged(row, tile.end - row), 0, 0};
        return store_.template store<Out>(params_.out, at, acc.values, {1, 1}, tile.column);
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
  WarpStore<PARTS> store_;
  uint32_t first_a_, first_weight_;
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
  if (warp < shared.STAGES && lane() == 0) shared.scales_read[warp].init(CONSUMER_WARPS * LANES);
  hopper::Pipeline pipeline(shared.barriers, shared.STAGES, params.grid.pair);
  pipeline.initialize(warp, THREADS / LANES, CONSUMER_WARPS, 2);
  pipeline.publish();
  if (warp >= CONSUMER_WARPS) {
    hopper::setmaxnreg_dec<40>();
    if (warp == CONSUMER_WARPS) produce(params, shared, pipeline);
    if (warp == CONSUMER_WARPS + 1) produce_scales(params, shared, pipeline);
    __syncwarp();
  } else {
    hopper::setmaxnreg_inc<232>();
    Consumer<Out, WIDTH>(params, shared, pipeline, warp).run();
  }
  pipeline.sync_before_exit();
#endif
}

/// In a grouped GEMM, the most that there can be.
int64_t rows_of_tiles(const BlockwiseGemm& p, int pair) {
  return gpu::ceil_div(p.m, pair * GEMM_ROWS) +
         (p.ends == nullptr ? 0 : std::min(p.groups, p.m - 1));
}

template <class Out, int WIDTH>
Schedule plan(const BlockwiseGemm& p, int pair) {
  constexpr int PARTS = WIDTH / BLOCK;
  const int groups = std::min(p.groups, p.m);
  const Costs costs{PARTS == 1  ? 0.39
                    : pair == 1 ? 0.68
                                : 0.64,
                    0.8 * PARTS, 1.1 * PARTS, 0.85 * PARTS,
                    1.0 * groups * p.n * p.k / gpu::memory_bytes_per_us()};
  const auto with_rows = [&](int64_t down) {
    return Schedule::cheapest(
        reinterpret_cast<const void*>(blockwise_kernel<Out, WIDTH>),
        {THREADS, sizeof(Shared<WIDTH>), pair},
        {down * gpu::ceil_div(p.n, WIDTH), static_cast<int>(blocks_in(p.k)), 4, p.ends == nullptr},
        costs);
  };
  Schedule schedule = with_rows(rows_of_tiles(p, pair));
  // The groups' sizes are on the device, so their time is predicted as if they were equal.
  if (p.ends != nullptr && std::isfinite(schedule.us))
    schedule.us =
        with_rows(groups * gpu::ceil_div(gpu::ceil_div(p.m, groups), pair * GEMM_ROWS)).us;
  return schedule;
}

template <class Out, int WIDTH>
KernelResult start(const KernelCall& call, const BlockwiseGemm& p, const Schedule& schedule) {
  if (!std::isfinite(schedule.us)) return declined(NO_SCHEDULE);
  gpu::BlockShape shape = schedule.shape;
  const int pair = shape.cluster / schedule.split.blocks;
  const auto down = static_cast<int>(rows_of_tiles(p, pair));
  const auto across = static_cast<int>(gpu::ceil_div(p.n, WIDTH));
  const int box_rows = std::min(p.m, WARPGROUP_ROWS);
  const hopper::Layout out{p.out, sizeof(Out), p.n, p.m, 1, p.n, 0};
  const bool stores_by_tma = sizeof(Out) == 2 && p.n % 8 == 0 && out.suits_tma();
  const Params params{
      hopper::tensor_map({p.a, 1, p.k, p.m, 1, p.k, 0}, box_rows),
      hopper::tensor_map({p.weight, 1, p.k, p.n, p.groups, p.k, int64_t{p.n} * p.k}, BLOCK),
      stores_by_tma ? hopper::ragged_tensor_map(out, WARP_ROWS) : CUtensorMap{},
      p,
      GemmScales(call, p),
      {WIDTH,
       pair,
       schedule.split,
       schedule.pieces,
       down * across,
       {down, across, pair * GEMM_ROWS, WIDTH},
       across},
      schedule.allocate_partials<WIDTH>(call),
      box_rows,
      stores_by_tma};
  if (p.ends != nullptr || params.scales.threads > 0) {
    constexpr int PREPARING_THREADS = 256;
    const int64_t blocks = gpu::ceil_div(params.scales.threads + 1, PREPARING_THREADS);
    const KernelResult prepared =
        gpu::launch(call, "", prepare_kernel, blocks, PREPARING_THREADS, p, params.scales);
    if (prepared.code != KernelResult::Ran) return prepared;
    shape.is_dependent = true;
  }
  return gpu::launch_shaped(call, schedule.name(), blockwise_kernel<Out, WIDTH>, schedule.blocks(),
                            shape, params);
}

KernelResult blockwise_scaled_mm(const KernelCall& call) {
  if (!hopper::is_usable(call)) return declined("needs Hopper");
  const BlockwiseGemm p(call);
  // A pair wastes a tile at the end of a group whose count of them is odd.
  const bool may_pair = p.ends == nullptr || p.m / p.groups >= 6 * GEMM_ROWS;
  return gpu::dispatch_float(call.outputs[0].dtype, [&](auto tag) {
    using Out = typename decltype(tag)::Type;
    const Schedule narrow = plan<Out, BLOCK>(p, 1);
    const Schedule wide =
        std::min(plan<Out, 2 * BLOCK>(p, 1), may_pair ? plan<Out, 2 * BLOCK>(p, 2) : Schedule{});
    return wide < narrow ? start<Out, 2 * BLOCK>(call, p, wide)
                         : start<Out, BLOCK>(call, p, narrow);
  });
}

FLBENCH_KERNEL("blockwise_scaled_mm", FLBENCH_GPU_PLATFORM, "optimized", blockwise_scaled_mm);

}  // namespace
}  // namespace flbench::quantized

// SPDX-License-Identifier: Apache-2.0
// The main loop of the wgmma kernels. Producer warps fill a ring of shared-memory stages by TMA,
// one for each operand, and consumer warpgroups multiply 64 rows each. The tile's shape is set at
// run time.
//
// The *left* operand is wgmma's A, and gives the tile's rows. It is the GEMM's b if the operands
// are swapped.
#pragma once

#include "ops_optimized/common/gpu/hopper/ragged_tma.cuh"
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/tile/tile_mma.cuh"
#include "ops_optimized/matmul/gpu/plan.h"
#include "ops_optimized/matmul/gpu/tma_operands.cuh"

/// A call that is not inlined makes ptxas wait for every wgmma in turn.
#define FLBENCH_INLINE_LAMBDA __attribute__((always_inline))

namespace flbench::matmul {

using Accumulator = tile::Accumulator<MAX_WIDTH>;

constexpr int MAX_OPERANDS = 3;
/// Each operand has a producer warp. Without `up` it has two, which take alternate k-tiles, since
/// one warp cannot issue loads as fast as a small tile consumes them.
constexpr int MAX_PRODUCERS = 4;
constexpr int MAX_SHARED_BYTES = 227 << 10;

/// One operand's part of every stage.
struct OperandLoad {
  tile::Boxes boxes;
  int offset;
  int end;  ///< The line at which loads stop.
  bool is_left, is_batched;
};

/// What the producers load: a, b, and in a gated GEMM up, which follows b in a stage.
struct StageLoads {
  int operand_count, producers;
  int left_bytes, stage_bytes;
  int stages;
  OperandLoad operands[MAX_OPERANDS];
  tile::TensorMaps maps[MAX_OPERANDS];

  /// A gated b has half of the plan's rows or width. There are as many stages as fit beside
  /// `other_bytes` of shared memory.
  static StageLoads of(const Layouts& layouts, const Plan& plan, const Product& p,
                       int other_bytes) {
    const bool is_gated = p.is_gated();
    StageLoads loads;
    loads.operand_count = is_gated ? 3 : 2;
    loads.producers = is_gated ? 3 : MAX_PRODUCERS;
    loads.left_bytes = plan.rows * hopper::SWIZZLE_BYTES;
    int ends[] = {0, loads.left_bytes};
    for (int i = 0; i < loads.operand_count; ++i) {
      const OperandLayout& layout = i == 0 ? layouts.a : i == 1 ? layouts.b : layouts.up;
      const bool is_left = (i == 0) != plan.is_swapped;
      const bool is_shared = plan.multicast == (is_left ? Multicast::Left : Multicast::Right);
      const int lines = (is_left ? plan.rows : plan.width) / (i > 0 && is_gated ? 2 : 1);
      const tile::Boxes boxes = layout.boxes(lines, is_shared ? 2 : 1);
      int& end = ends[is_left ? 0 : 1];
      // A group's tiles may start at any row.
      const int last = i == 0 && p.ends != nullptr ? INT32_MAX : layout.lines();
      loads.maps[i] = layout.maps(boxes, last);
      loads.operands[i] = {boxes, end, last, is_left, layout.planes > 1};
      end += boxes.bytes();
    }
    loads.stage_bytes = ends[1];
    loads.stages = std::min((MAX_SHARED_BYTES - other_bytes) / loads.stage_bytes, plan.stages);
    return loads;
  }

  __device__ int operand_of(int producer) const {
    return producer < operand_count ? producer : producer - operand_count;
  }

  __device__ void prefetch_maps(int producer) const {
    hopper::prefetch_tensor_map(maps[operand_of(producer)].whole);
    hopper::prefetch_tensor_map(maps[operand_of(producer)].edge);
  }
};

/// Every thread calls it once, before it uses the pipeline or touches global memory.
__device__ inline void start_after_setup(const hopper::Pipeline& pipeline) {
  pipeline.publish_unaligned();
  gpu::grid_dependency_wait();
  gpu::launch_dependents();
}

/// Ends a producer's branch. After a plain return, ptxas puts that branch at the kernel's end,
/// which is the last code to arrive from memory and would hold up the first load.
__device__ inline void exit_producer() {
  asm volatile("exit;");
}

/// A whole warp runs it, so that its state stays in uniform registers. Its loop sets the pace of a
/// narrow tile.
template <class In>
class Producer {
 public:
  __device__ Producer(const StageLoads& loads, int index, char* stages, hopper::Pipeline& pipeline)
      : maps_(loads.maps[loads.operand_of(index)]),
        operand_(loads.operands[loads.operand_of(index)]),
        alternates_(loads.producers > loads.operand_count),
        has_turn_(index < loads.operand_count),
        first_(stages + operand_.offset),
        stage_bytes_(loads.stage_bytes),
        pipeline_(pipeline) {}

  __device__ bool is_left() const { return operand_.is_left; }

  /// Loads the k-tiles from `begin` to `end`. `rank` is the block's in a multicasting pair.
  __device__ void load(int plane, int line, int begin, int end, int rank = 0) {
    tile::TmaLoader<In> loader(maps_, operand_.boxes,
                               {operand_.is_batched ? plane : 0, line, begin * tile::TILE_K<In>},
                               operand_.end, rank);
    each_stage(
        end - begin, loader.bytes(), [&](hopper::Mbarrier& full) { loader.load(target(), full); },
        [&] { loader.advance(); });
  }

  /// The same for an MN-major operand whose K is a span of its rows.
  __device__ void load_ragged(int line, hopper::Span span, int steps) {
    int k = 0;
    const auto load = [&](hopper::Mbarrier& full) {
#pragma unroll 1
      for (int box = 0; box < operand_.boxes.count; ++box)
        hopper::tma_load(target() + box * hopper::BOX64_BYTES, maps_.whole, span,
                         {line + 64 * box, k, 0}, full);
    };
    each_stage(steps, operand_.boxes.bytes(), load, [&] { k += tile::TILE_K<In>; });
  }

 private:
  template <class Load, class Advance>
  __device__ void each_stage(int steps, int bytes, Load load, Advance advance) {
#pragma unroll 1
    for (; steps > 0; --steps, advance(), pipeline_.advance()) {
      const bool is_own = has_turn_;
      has_turn_ ^= alternates_;
      if (!is_own) continue;
      hopper::Mbarrier& full = pipeline_.producer_wait();
      if (hopper::elect_one()) {
        full.arrive_expect_tx(bytes);
        load(full);
      }
    }
  }

  __device__ char* target() const { return first_ + pipeline_.stage() * stage_bytes_; }

  const tile::TensorMaps& maps_;
  OperandLoad operand_;
  bool alternates_, has_turn_;
  char* first_;
  int stage_bytes_;
  hopper::Pipeline& pipeline_;
};

/// Stands in for a DeferredStore.
struct NothingToStore {
  __device__ bool is_pending() const { return false; }
  __device__ void store_next() {}
};

/// The consumers' side. A tile narrower than `MIN_WIDTH` is multiplied at that width.
template <class In, bool LEFT_K_MAJOR, bool RIGHT_K_MAJOR, int MIN_WIDTH>
class MainLoop {
 public:
  __device__ MainLoop(const StageLoads& loads, char* stages, hopper::Pipeline& pipeline)
      : loads_(loads), stages_(stages), pipeline_(pipeline) {}

  /// Multiplies `steps` k-tiles, from the left operand's line `row`. While the tensor cores are
  /// busy with the first of them, it has `store` write the previous tile's results. A warpgroup
  /// must run each wgmma at one place in the code, so its warps must have as many columns pending.
  template <class Store = NothingToStore>
  __device__ __forceinline__ void consume(Accumulator (&acc)[1], int row, int width, int steps,
                                          Store&& store = {}) {
    if constexpr (sizeof(In) == 1) {
      tile::with_width<FP8_WIDTH_STEP, MAX_WIDTH, FP8_WIDTH_STEP>(
          width, [&](auto fixed) FLBENCH_INLINE_LAMBDA {
            promoting_loop<decltype(fixed)::value>(acc[0], row, steps);
          });
    } else {
      loop(acc, row, width, steps, store);
    }
  }

  /// For a warpgroup whose rows lie outside the output.
  __device__ void skip(int steps) {
    for (; steps > 0; --steps, pipeline_.advance()) {
      pipeline_.consumer_wait();
      __syncwarp();
      pipeline_.consumer_release(pipeline_.stage());
    }
  }

 private:
  using Mma = tile::Wgmma;

  __device__ tile::SharedTile<In, LEFT_K_MAJOR> left() const {
    return {stages_ + pipeline_.stage() * loads_.stage_bytes};
  }
  __device__ tile::SharedTile<In, RIGHT_K_MAJOR> right() const {
    return {left().data + loads_.left_bytes};
  }

  /// A stage is released one step late, so that one group of wgmmas is always in flight. The steps
  /// that store have one loop for all widths, and the others a tight one for each.
  template <class Store>
  __device__ __forceinline__ void loop(Accumulator (&acc)[1], int row, int width, int steps,
                                       Store& store) {
    int previous = 0;
    int step = 0;
    const auto multiply = [&](auto fixed) FLBENCH_INLINE_LAMBDA {
      Mma::multiply<decltype(fixed)::value>(acc, left().from(row), right(), step > 0);
    };
    const auto advance = [&]() FLBENCH_INLINE_LAMBDA {
      Mma::wait_for_previous();
      if (step++ > 0) pipeline_.consumer_release(previous);
      previous = pipeline_.stage();
      pipeline_.advance();
    };
#pragma unroll 1
    while (step < steps && store.is_pending()) {
      pipeline_.consumer_wait();
      tile::with_width<MIN_WIDTH, MAX_WIDTH>(width, multiply);
      advance();
      if (step % 2 == 1) store.store_next();
    }
    tile::with_width<MIN_WIDTH, MAX_WIDTH>(width, [&](auto fixed) FLBENCH_INLINE_LAMBDA {
#pragma unroll 1
      while (step < steps) {
        pipeline_.consumer_wait();
        multiply(fixed);
        advance();
      }
    });
    Mma::wait<MAX_WIDTH>(acc);
    pipeline_.consumer_release(previous);
  }

  /// The tensor cores accumulate fp8 in about 14 bits, so each k-tile's partial sums are promoted
  /// to the fp32 accumulator. Meanwhile the other warpgroup has the tensor cores.
  template <int WIDTH>
  __device__ __forceinline__ void promoting_loop(Accumulator& acc, int row, int steps) {
    constexpr int PART = WIDTH > 128 ? WIDTH / 2 : WIDTH;
    tile::Accumulator<PART> partial[1];
    acc = {};
#pragma unroll 1
    for (; steps > 0; --steps, pipeline_.advance()) {
      pipeline_.consumer_wait();
#pragma unroll
      for (int first = 0; first < WIDTH; first += PART) {
        Mma::multiply<PART>(partial, left().from(row), right().from(first), false);
        Mma::wait<PART>(partial);
        if (first + PART == WIDTH) pipeline_.consumer_release(pipeline_.stage());
#pragma unroll
        for (int i = 0; i < PART / 2; ++i) acc.values[first / 2 + i] += partial[0].values[i];
      }
    }
  }

  const StageLoads& loads_;
  char* stages_;
  hopper::Pipeline& pipeline_;
};

}  // namespace flbench::matmul

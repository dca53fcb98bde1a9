// SPDX-License-Identifier: Apache-2.0
// How the quantized GEMMs share their tiles among the SMs: whole, by split-K or by stream-K. A cost
// model chooses that, and the tile's size.
#pragma once

#include <algorithm>
#include <cmath>

#include "ops_optimized/common/gpu/tile/partial_sums.cuh"
#include "ops_optimized/common/gpu/tile/split_k.cuh"

namespace flbench::quantized {

/// In microseconds, as fitted on an H200.
struct Costs {
  double k_tile;
  double epilogue;
  double split_k;  ///< Its reduction.
  double fix_up;   ///< Each of stream-K's exchanges.
  double least;    ///< No main loop is shorter, because of the memory's bandwidth.
};

struct Schedule {
  struct Work {
    int64_t tiles;
    int steps;        ///< The k-tiles of each.
    int least_steps;  ///< For a block of split-K.
    bool may_stream;
  };

  /// Its time is infinite if the kernel cannot run. Blocks that are paired take no split-K.
  static Schedule cheapest(const void* kernel, const gpu::BlockShape& shape, const Work& work,
                           const Costs& costs) {
    const int resident = gpu::capacity(kernel, shape);
    if (resident == 0 || work.tiles >= 1 << 30) return {};
    const Schedule whole = of_whole_tiles(kernel, shape, resident, work, costs);
    if (!work.may_stream || work.steps > gpu::tile::StreamK::MAX_STEPS) return whole;
    return std::min(whole, of_stream_k(shape, resident, work, costs));
  }

  bool operator<(const Schedule& other) const { return us < other.us; }
  int blocks() const { return pieces.workers * shape.cluster; }

  const char* name() const {
    return split.blocks > 1       ? "wgmma_split_k"
           : pieces.cut_tiles > 0 ? "wgmma_stream_k"
                                  : "wgmma_persistent";
  }

  /// A slot for each consumer warp of each block, if there is a fix-up.
  template <int COLUMNS>
  gpu::tile::PartialSums<COLUMNS>* allocate_partials(const KernelCall& call) const {
    using Slot = gpu::tile::PartialSums<COLUMNS>;
    if (pieces.cut_tiles == 0) return nullptr;
    return static_cast<Slot*>(call.workspace(blocks() * split.WARPS * sizeof(Slot)));
  }

  gpu::tile::SplitK split;
  gpu::tile::StreamK pieces;  ///< Its workers are the clusters.
  gpu::BlockShape shape;
  double us = INFINITY;

 private:
  static Schedule of_whole_tiles(const void* kernel, gpu::BlockShape shape, int resident,
                                 const Work& work, const Costs& costs) {
    using gpu::tile::SplitK;
    const SplitK split = shape.cluster > 1 || work.tiles > resident / 2
                             ? SplitK::of(1, work.steps)
                             : SplitK::of(kernel, shape, work.tiles, work.steps, work.least_steps);
    shape.cluster *= split.blocks;
    const int64_t waves = gpu::ceil_div(work.tiles, resident);
    return {split,
            gpu::tile::StreamK::data_parallel(work.steps, std::min<int64_t>(work.tiles, resident)),
            shape,
            std::max(waves * split.steps_each * costs.k_tile, costs.least) +
                waves * costs.epilogue + (split.blocks > 1 ? costs.split_k : 0)};
  }

  static Schedule of_stream_k(const gpu::BlockShape& shape, int resident, const Work& work,
                              const Costs& costs) {
    // No SM idles and leaves its power to the others, and they share less in L2.
    constexpr double SLOWDOWN = 1.05;
    const int64_t all_steps = work.tiles * work.steps;
    const auto workers = static_cast<int>(std::min<int64_t>(all_steps, resident));
    return {gpu::tile::SplitK::of(1, work.steps),
            gpu::tile::StreamK::of(work.tiles, work.steps, workers), shape,
            std::max(SLOWDOWN * gpu::ceil_div(all_steps, workers) * costs.k_tile, costs.least) +
                gpu::ceil_div(work.tiles, workers) * costs.epilogue +
                (1 + gpu::ceil_div(workers, work.tiles)) * costs.fix_up};
  }
};

constexpr const char* NO_SCHEDULE = "it has 2^30 tiles, or a block does not fit this card";

}  // namespace flbench::quantized

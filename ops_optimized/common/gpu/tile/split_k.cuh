// SPDX-License-Identifier: Apache-2.0
// Split-K for a kernel with eight consumer warps and too few tiles to fill the card. A cluster
// takes one tile, each block a part of K, and each warp's rows are then summed in one of the
// blocks.
#pragma once

#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/tile/cluster_sums.cuh"
#include "ops_optimized/common/gpu/tile/stream_k.h"

namespace flbench::gpu::tile {

struct SplitK {
  static constexpr int WARPS = 8;
  /// The most slots that a block receives.
  static constexpr int SLOTS = 7;

  /// The most blocks to a tile that are all resident at once, with at least `least_steps` each.
  static SplitK of(const void* kernel, BlockShape shape, int64_t tiles, int steps,
                   int least_steps) {
    for (const int blocks : {8, 4, 3, 2}) {
      shape.cluster = blocks;
      if (steps >= blocks * least_steps && tiles <= capacity(kernel, shape))
        return of(blocks, steps);
    }
    return of(1, steps);
  }

  static SplitK of(int blocks, int steps) { return {blocks, steps, (steps + blocks - 1) / blocks}; }

  __device__ int rank() const { return blocks == 1 ? 0 : rank_in_cluster(); }

  /// This block's part of its cluster's piece, which must be a whole tile unless the block is
  /// alone.
  __device__ Piece part_of(const Piece& piece) const {
    if (blocks == 1) return piece;
    return {rank() * steps_each, min((rank() + 1) * steps_each, steps), 0};
  }

  /// One thread calls it, before a block-wide barrier.
  __device__ static void initialize(hopper::Mbarrier (&arrivals)[WARPS]) {
    for (hopper::Mbarrier& arrival : arrivals) arrival.init(1);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  /// Every warp that has not exited calls it, once its main loop has finished with `slots`. Returns
  /// whether the warp now has its rows' sums, which are added in a fixed order. A warp that
  /// `has_rows` in one block must have them in all.
  template <int COLUMNS>
  __device__ bool reduce(Accumulator<COLUMNS>& acc, int warp, bool has_rows, char* slots,
                         hopper::Mbarrier (&arrivals)[WARPS]) const {
    if (blocks == 1) return has_rows;
    hopper::cluster_sync();
    if (!has_rows) return false;
    const int turn = blocks == 3 ? warp / 3 : warp >> (__ffs(blocks) - 1);
    const int owner = warp - turn * blocks;
    const auto slot = [&](int peer) {
      return slots + (turn * (blocks - 1) + peer) * slot_bytes(COLUMNS);
    };
    if (owner != rank()) {
      send_to_block(acc, COLUMNS, owner, slot(rank() - (rank() > owner)), arrivals[warp]);
      return false;
    }
    if (lane() == 0) arrivals[warp].arrive_expect_tx((blocks - 1) * slot_bytes(COLUMNS));
    arrivals[warp].wait(0);
#pragma unroll 1
    for (int peer = 0; peer < blocks - 1; ++peer) add_slot(acc, COLUMNS, slot(peer));
    return true;
  }

  int blocks, steps, steps_each;
};

}  // namespace flbench::gpu::tile

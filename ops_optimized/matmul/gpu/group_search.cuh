// SPDX-License-Identifier: Apache-2.0
// Finds a grouped GEMM's tile 32 groups at a time. With hundreds of experts, one thread's walk from
// a block's tile to its next would drain the pipeline.
#pragma once

#include "ops_optimized/common/gpu/hopper/support.cuh"
#include "ops_optimized/matmul/tile_scheduler.h"

namespace flbench::matmul {

using gpu::hopper::LANES;

template <class Combine>
__device__ int inclusive_scan(int value, int lane, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) {
    const int before = __shfl_up_sync(~0U, value, distance);
    if (lane >= distance) value = combine(value, before);
  }
  return value;
}

/// TileScheduler::find(), for a whole warp.
__device__ inline bool find_by_warp(TileScheduler& tiles, const Product& p, int index, Tile& tile) {
  const int lane = threadIdx.x % LANES;
  TileScheduler::Cursor& at = tiles.cursor;
  for (int skipped = LANES; skipped == LANES && at.group < p.groups;) {
    const int given = at.group + lane < p.groups ? p.ends[at.group + lane] : 0;
    const int end = inclusive_scan(min(max(given, at.begin), static_cast<int>(p.m)), lane,
                                   [](int a, int b) { return max(a, b); });
    const int before = __shfl_up_sync(~0U, end, 1);
    const int own = tiles.tiles_of(end - (lane == 0 ? at.begin : before));
    const int passed = at.passed + inclusive_scan(own, lane, [](int a, int b) { return a + b; });
    skipped = __popc(__ballot_sync(~0U, passed <= index));
    if (skipped > 0) {
      at = {at.group + skipped, __shfl_sync(~0U, end, skipped - 1),
            __shfl_sync(~0U, passed, skipped - 1)};
    }
  }
  return tiles.find(p, index, tile);
}

}  // namespace flbench::matmul

// SPDX-License-Identifier: Apache-2.0
// An epilogue with no shared memory. A lane's pair of 16-bit results is too short to fill a sector
// of memory with its row's others, so neighbouring lanes first trade pairs.
#pragma once

#include "ops_optimized/common/gpu/tile/accumulator.cuh"

namespace flbench::gpu::tile {

/// Four neighbouring elements of the lane's row, and where they lie among its 16.
struct FourColumns {
  /// From the lane's pairs of the row's first and second 8 columns. The whole warp calls it.
  __device__ FourColumns(uint32_t left, uint32_t right) {
    const bool is_odd = lane() % 2 == 1;
    const uint32_t traded = __shfl_xor_sync(~0U, is_odd ? left : right, 1);
    pairs = is_odd ? uint2{traded, right} : uint2{left, traded};
  }

  __device__ static int column() { return lane() % 2 * 8 + lane() % 4 / 2 * 4; }

  uint2 pairs;
};

}  // namespace flbench::gpu::tile

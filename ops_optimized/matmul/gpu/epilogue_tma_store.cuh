// SPDX-License-Identifier: Apache-2.0
// The epilogue's TMA store of a warp's 16 rows of 16-bit results. They wait in registers, and are
// stored 64 columns at a time during the next tile's main loop. If they were stored at once, every
// SM's would arrive together, and the tensor cores would wait for L2 to take them.
#pragma once

#include "ops_optimized/matmul/gpu/epilogue.cuh"
#include "ops_optimized/matmul/gpu/tma_operands.cuh"

namespace flbench::matmul {

constexpr int WARP_ROWS = 16;
using EpilogueStorage = char[2][WARP_ROWS * hopper::SWIZZLE_BYTES];

template <class Out, int COUNT>
class TmaStoreEpilogue {
 public:
  __device__ TmaStoreEpilogue(const CUtensorMap& map, EpilogueStorage& boxes)
      : map_(map), boxes_(boxes) {}

  /// Rounds a tile's results and holds them. The previous tile's must have been flushed.
  __device__ void put(const Product& p, const Tile& at, const float (&acc)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT / 2; ++i) pairs_[i] = rounded_pair<Out>(acc[2 * i], acc[2 * i + 1]);
    next_ = {at.column, at.row, at.batch};
    left_ = COUNT / 2 / PAIRS_IN_BOX / (p.is_gated() ? 2 : 1);
  }

  /// Stores one box, if any is left, through double-buffered shared memory.
  __device__ void store_next() {
    if (left_ == 0) return;
    const bool is_leader = threadIdx.x % hopper::LANES == 0;
    char* box = boxes_[buffer_ ^= 1];
    if (is_leader) hopper::tma_store_wait<1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < PAIRS_IN_BOX; i += 4)
      hopper::stmatrix(box, i / 2, {pairs_[i], pairs_[i + 1], pairs_[i + 2], pairs_[i + 3]});
    hopper::fence_proxy_async();
    __syncwarp();
    if (is_leader) hopper::tma_store(box, map_, next_);
    // Registers cannot be indexed, so the rest move up.
#pragma unroll
    for (int i = PAIRS_IN_BOX; i < COUNT / 2; ++i) pairs_[i - PAIRS_IN_BOX] = pairs_[i];
    next_.column += 64;
    --left_;
  }

  __device__ void flush() {
#pragma unroll 1
    while (left_ > 0) store_next();
    // Zeroing tells the compiler that these registers are free.
#pragma unroll
    for (uint32_t& pair : pairs_) pair = 0;
  }

 private:
  static constexpr int PAIRS_IN_BOX = 16;

  const CUtensorMap& map_;
  EpilogueStorage& boxes_;
  uint32_t pairs_[COUNT / 2];
  hopper::BoxCoord next_{};
  int left_ = 0, buffer_ = 0;
};

}  // namespace flbench::matmul

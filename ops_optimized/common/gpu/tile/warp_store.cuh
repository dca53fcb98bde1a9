// SPDX-License-Identifier: Apache-2.0
// An epilogue for one warp, which waits for no other: its accumulator goes to global memory by TMA,
// as a store or as a reduction.
#pragma once

#include "ops_optimized/common/gpu/tile/tma_tile.cuh"

namespace flbench::gpu::tile {

/// The warp fills one shared-memory stage while TMA reads the others.
template <int STAGES>
class WarpStore {
 public:
  static constexpr int STAGE_BYTES = WARP_ROWS * hopper::SWIZZLE_BYTES;
  using Storage = char[STAGES][STAGE_BYTES];

  __device__ explicit WarpStore(Storage& storage) : storage_(storage) {}

  /// Scales each of the thread's two rows, rounds the accumulator, and stores it from `column` on.
  template <class T, int COUNT>
  __device__ void store(const CUtensorMap& map, const TileCoord& at, const float (&acc)[COUNT],
                        const float (&scales)[2], int column = 0) {
#pragma unroll
    for (int first = 0; first < COUNT; first += BOX_COLUMNS / 2) {
      char* stage = acquire();
#pragma unroll
      for (int step = 0; step < hopper::K_STEPS && first + 8 * step < COUNT; ++step) {
        uint32_t pairs[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float* pair = acc + first + 8 * step + 2 * i;
          pairs[i] = rounded_pair<T>(pair[0] * scales[i % 2], pair[1] * scales[i % 2]);
        }
        hopper::stmatrix(stage, 2 * step, pairs);
      }
      if (publish()) hopper::tma_store(stage, map, at.span, {column + 2 * first, at.row, at.head});
    }
  }

  /// Atomically adds the accumulator to `target`, whose float4s are interleaved by lane. It stops
  /// after `columns`, a multiple of 32. A block that `is_alone` overwrites the target.
  template <int COUNT>
  __device__ void reduce_add(float* target, const float (&acc)[COUNT], bool is_alone = false,
                             int columns = 2 * COUNT) {
    constexpr int PER_STAGE = STAGE_BYTES / hopper::LANES / sizeof(float);
#pragma unroll
    for (int first = 0; first < COUNT; first += PER_STAGE) {
      if (2 * first >= columns) break;
      auto* stage = reinterpret_cast<float4*>(acquire());
      const int count = min(PER_STAGE, COUNT - first);
#pragma unroll
      for (int i = 0; i < count; i += 4) {
        const float* four = acc + first + i;
        stage[i / 4 * hopper::LANES + lane()] = {four[0], four[1], four[2], four[3]};
      }
      if (!publish()) continue;
      const int bytes = count * hopper::LANES * sizeof(float);
      is_alone ? hopper::bulk_store(stage, target + first * hopper::LANES, bytes)
               : hopper::bulk_reduce_add(stage, target + first * hopper::LANES, bytes);
      hopper::tma_store_commit();
    }
  }

  /// Returns once the stages may be used for something else.
  __device__ void drain() {
    hopper::tma_store_wait<0>();
    __syncwarp();
  }

 private:
  __device__ char* acquire() {
    hopper::tma_store_wait<STAGES - 1>();
    __syncwarp();
    stage_ = (stage_ + 1) % STAGES;
    return storage_[stage_];
  }

  /// Returns true for the lane that is to issue the stage's copy.
  __device__ static bool publish() {
    hopper::fence_proxy_async();
    __syncwarp();
    return hopper::elect_one();
  }

  Storage& storage_;
  unsigned stage_ = 0;
};

/// WarpStore::reduce_add() straight from registers, with no wait for a stage.
template <int COUNT>
__device__ void reduce_add_directly(float* target, const float (&acc)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i += 4) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(target + i * hopper::LANES +
                                                                       4 * lane()),
                 "f"(acc[i]), "f"(acc[i + 1]), "f"(acc[i + 2]), "f"(acc[i + 3]));
  }
}

}  // namespace flbench::gpu::tile

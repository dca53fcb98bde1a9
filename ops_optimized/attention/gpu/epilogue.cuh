// SPDX-License-Identifier: Apache-2.0
// The Hopper kernels' epilogue: a warp's accumulator goes to global memory by TMA store or reduce.
#pragma once

#include "ops_optimized/attention/gpu/tma_tile.cuh"

namespace flbench::attention {

/// A warp fills one shared-memory stage while TMA reads the others.
template <int STAGES>
class Epilogue {
 public:
  static constexpr int STAGE_BYTES = WARP_ROWS * SWIZZLE_BYTES;
  using Storage = char[STAGES][STAGE_BYTES];

  __device__ explicit Epilogue(Storage& storage) : storage_(storage) {}

  /// Scales each of the thread's two rows, rounds the warp's accumulator, and stores it.
  template <class T, int COUNT>
  __device__ void store(const CUtensorMap& map, const TileCoord& at, const float (&acc)[COUNT],
                        const float (&scales)[2]) {
#pragma unroll
    for (int first = 0; first < COUNT; first += BOX_CHANNELS / 2) {
      char* stage = acquire();
#pragma unroll
      for (int step = 0; step < K_STEPS; ++step) {
        uint32_t pairs[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float* pair = acc + first + 8 * step + 2 * i;
          pairs[i] = gpu::rounded_pair<T>(pair[0] * scales[i % 2], pair[1] * scales[i % 2]);
        }
        stmatrix(stage, 2 * step, pairs);
      }
      if (publish()) tma_store(stage, map, at.span, {2 * first, at.row, at.head});
    }
  }

  /// Atomically adds the accumulator to `target`, whose float4s are interleaved by lane.
  template <int COUNT>
  __device__ void reduce_add(float* target, const float (&acc)[COUNT]) {
    constexpr int PER_STAGE = STAGE_BYTES / LANES / sizeof(float);
#pragma unroll
    for (int first = 0; first < COUNT; first += PER_STAGE) {
      auto* stage = reinterpret_cast<float4*>(acquire());
#pragma unroll
      for (int i = 0; i < PER_STAGE; i += 4) {
        const float* four = acc + first + i;
        stage[i / 4 * LANES + threadIdx.x % LANES] = {four[0], four[1], four[2], four[3]};
      }
      if (publish()) bulk_reduce_add(stage, target + first * LANES, STAGE_BYTES);
    }
  }

  __device__ void drain() { tma_store_wait<0>(); }

 private:
  __device__ char* acquire() {
    tma_store_wait<STAGES - 1>();
    __syncwarp();
    stage_ = (stage_ + 1) % STAGES;
    return storage_[stage_];
  }

  /// Returns true for the lane that is to issue the stage's copy.
  __device__ static bool publish() {
    fence_proxy_async();
    __syncwarp();
    return elect_one();
  }

  Storage& storage_;
  unsigned stage_ = 0;
};

}  // namespace flbench::attention

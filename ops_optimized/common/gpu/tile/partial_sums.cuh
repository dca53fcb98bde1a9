// SPDX-License-Identifier: Apache-2.0
// Stream-K's fix-up: a warp hands its accumulator to the same warp of another block, through
// workspace that stays in L2.
#pragma once

#include "ops_optimized/common/gpu/tile/accumulator.cuh"
#include "ops_optimized/common/gpu/tile/stream_k.h"

namespace flbench::gpu::tile {

/// One warp's slot, in uninitialized memory. Clearing it would take a launch, so its flag is a
/// 64-bit value that nothing else writes. The reader clears the flag, for the next use of the
/// memory, which may be a replay of the same CUDA graph.
template <int COLUMNS>
class PartialSums {
 public:
  __device__ void send(const Accumulator<COLUMNS>& acc, int width) {
    acc.template each<4, WIDTH_STEP>(width, [&](int i) {
      const float* four = acc.values + i;
      __stcg(&sums_[i / 4][lane()], make_float4(four[0], four[1], four[2], four[3]));
    });
    __syncwarp();
    if (lane() == 0)
      asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(&flag_), "l"(READY) : "memory");
  }

  /// Waits for the sums, and adds them.
  __device__ void add_to(Accumulator<COLUMNS>& acc, int width) {
    for (uint64_t flag = 0; flag != READY;)
      asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(flag) : "l"(&flag_) : "memory");
    __syncwarp();
    if (lane() == 0) flag_ = 0;
    acc.template each<4, 128>(width, [&](int i) {
      const float4 four = 2 * i < width ? __ldcg(&sums_[i / 4][lane()]) : float4{};
      acc.values[i] += four.x;
      acc.values[i + 1] += four.y;
      acc.values[i + 2] += four.z;
      acc.values[i + 3] += four.w;
    });
  }

  /// Ends a piece of a tile that has `steps`. Returns whether this worker owns the tile, and so now
  /// has its whole sums, added in a fixed order. The workers' slots lie `stride` apart.
  __device__ __forceinline__ bool fix_up(Accumulator<COLUMNS>& acc, int width, const Piece& piece,
                                         int steps, int stride) {
    if (piece.end < steps) {
      send(acc, width);
      return false;
    }
#pragma unroll 1
    for (int peer = 1; peer <= piece.peers; ++peer) this[-peer * stride].add_to(acc, width);
    return true;
  }

 private:
  static constexpr uint64_t READY = 0x7fb3d1a6ffc94e25;

  alignas(128) float4 sums_[COLUMNS / 8][32];
  uint64_t flag_;
};

}  // namespace flbench::gpu::tile

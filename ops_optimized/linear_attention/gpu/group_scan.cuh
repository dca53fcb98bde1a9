// SPDX-License-Identifier: Apache-2.0
// The scan for Hopper. One thread has TMA copy the packets into a ring, so that the warpgroups need
// no barrier, and one's products run while the other does the rest.
#pragma once

#include "ops_optimized/linear_attention/gpu/group_products.cuh"
#include "ops_optimized/linear_attention/gpu/walk.cuh"

namespace flbench::linear_attention {

__host__ __device__ constexpr int ring_stages(int squares) {
  return squares > 8 ? 4 : 6;
}

template <class T, Rule RULE, int SQUARES, Sweep SWEEP>
__global__ void __launch_bounds__(MAX_SCAN_TEAMS* TEAM, 1)
    group_scan(const Recurrence p, const Course<MmaEngine<T>> course) {
#if FLBENCH_GPU_WGMMA
  using namespace gpu::hopper;
  constexpr int STAGES = ring_stages(SQUARES);
  __shared__ Ring::Barriers barriers[STAGES];
  Walk<GroupProducts<T>, SQUARES, SWEEP> walk(p, RULE, course);
  Ring reading(barriers, STAGES, blockDim.x, 1);
  Ring filling = reading;
  const int turns = agreed(walk.turns());
  const auto fetch = [&](int turn) {
    char* stage = walk.stage(filling.stage());
    walk.fetch_rows(turn, stage);
    gpu::async_copy::commit();
    if (threadIdx.x == 0 && turn < turns) {
      const int bytes = walk.end_byte() - walk.first_byte();
      load_bytes(stage + walk.first_byte(), walk.packet_of(turn) + walk.first_byte(), bytes,
                 filling.claim(bytes));
    }
    __syncwarp();
    filling.advance();
  };
#pragma unroll 1
  for (int turn = 0; turn < STAGES - 1; ++turn) fetch(turn);
  walk.start();
#pragma unroll 1
  for (int turn = 0; turn < turns; ++turn) {
    gpu::async_copy::wait<STAGES - 2>();
    reading.wait_until_full();
    walk.take(turn, walk.stage(reading.stage()));
    reading.pass_on_alone();
    fetch(turn + STAGES - 1);  // into the stage before this one, which all have long left
  }
  walk.finish();
#endif
}

template <class T>
struct GroupScans {
  using Products = GroupProducts<T>;

  static int stages(int squares, int /*bytes*/) { return ring_stages(squares); }

  template <Rule RULE, int SQUARES, Sweep SWEEP>
  static auto kernel() {
    return group_scan<T, RULE, SQUARES, SWEEP>;
  }
};

}  // namespace flbench::linear_attention

// SPDX-License-Identifier: Apache-2.0
// The scan for any card. All of a block's threads copy its packets ahead, with a barrier at each.
#pragma once

#include "ops_optimized/linear_attention/gpu/team_products.cuh"
#include "ops_optimized/linear_attention/gpu/walk.cuh"

namespace flbench::linear_attention {

/// It has 2 or 4 stages. An Engine that does not round gains little by knowing its rule, and takes
/// any.
template <class E, Rule RULE, int SQUARES, Sweep SWEEP>
__global__ void __launch_bounds__(MAX_SCAN_TEAMS* TEAM, 1)
    team_scan(const Recurrence p, const Course<E> course) {
  const int stages = course.stages;
  Walk<TeamProducts<E>, SQUARES, SWEEP> walk(p, E::ROUNDS ? RULE : p.rule, course);
  const auto fetch = [&](int turn) {
    if (turn < walk.turns()) {
      const char* source = walk.packet_of(turn);
      char* target = walk.stage(turn & (stages - 1));
#pragma unroll 1
      for (int at = walk.first_byte() + 16 * threadIdx.x; at < walk.end_byte();
           at += 16 * blockDim.x)
        gpu::async_copy::start(reinterpret_cast<uint4*>(target + at), source + at);
      walk.fetch_rows(turn, target);
    }
    gpu::async_copy::commit();
  };
#pragma unroll 1
  for (int turn = 0; turn < stages - 1; ++turn) fetch(turn);
  walk.start();
#pragma unroll 1
  for (int turn = 0; turn < walk.turns(); ++turn) {
    stages == 2 ? gpu::async_copy::wait<0>() : gpu::async_copy::wait<2>();
    __syncthreads();
    fetch(turn + stages - 1);
    walk.take(turn, walk.stage(turn & (stages - 1)));
  }
  walk.finish();
}

template <class E>
struct TeamScans {
  using Products = TeamProducts<E>;

  static int stages(int /*squares*/, int bytes) {
    return 4 * bytes <= gpu::shared_bytes_limit() ? 4 : 2;
  }

  template <Rule RULE, int SQUARES, Sweep SWEEP>
  static auto kernel() {
    return team_scan<E, (E::ROUNDS ? RULE : Rule::Delta), SQUARES, SWEEP>;
  }
};

}  // namespace flbench::linear_attention

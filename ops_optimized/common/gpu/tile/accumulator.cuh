// SPDX-License-Identifier: Apache-2.0
// The accumulator of the tensor cores: a warp's 16 rows of fp32, as register fragments. wgmma and
// mma.sync lay it out alike.
#pragma once

#include "flbench/gpu_kernel.cuh"

namespace flbench::gpu::tile {

constexpr int WARP_ROWS = 16;
constexpr int WARPGROUP_ROWS = 4 * WARP_ROWS;

/// A tile's width is a multiple of this.
constexpr int WIDTH_STEP = 16;

__device__ inline int lane() {
  return threadIdx.x % 32;
}

/// Which of a lane's two rows has value i of an accumulator.
__device__ constexpr int half_of(int i) {
  return i / 2 % 2;
}

/// It holds up to `COLUMNS`. A narrower tile uses the first values, and leaves the rest undefined.
template <int COLUMNS>
struct Accumulator {
  static constexpr int COUNT = COLUMNS / 2;

  /// Where this lane's values[i] lies. Values 2 j and 2 j + 1 are neighbours in a row.
  __device__ static int row(int i) { return lane() / 4 + half_of(i) * 8; }
  __device__ static int column(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }

  /// Calls `body(i)` for every STEP-th value of the first `width` columns, rounded up to `GROUP`.
  /// There is no branch within a group, so its loads can be in flight together.
  template <int STEP = 1, int GROUP = 64, class Body>
  __device__ static void each(int width, Body body) {
#pragma unroll
    for (int first = 0; first < COUNT; first += GROUP / 2) {
      if (2 * first >= width) break;
#pragma unroll
      for (int i = first; i < first + GROUP / 2 && i < COUNT; i += STEP) body(i);
    }
  }

  float values[COUNT];
};

/// Calls `body(std::integral_constant<int, width>{})`, for a multiple of `STEP` from `LEAST` to
/// `MOST`. An MMA's width is part of the instruction, so this lets one kernel serve them all.
template <int LEAST, int MOST, int STEP = WIDTH_STEP, class Body>
__device__ __forceinline__ void with_width(int width, Body body) {
  if constexpr (LEAST == MOST) {
    body(std::integral_constant<int, LEAST>{});
  } else {
    constexpr int MIDDLE = LEAST + (MOST - LEAST) / STEP / 2 * STEP;
    if (width <= MIDDLE) {
      with_width<LEAST, MIDDLE, STEP>(width, body);
    } else {
      with_width<MIDDLE + STEP, MOST, STEP>(width, body);
    }
  }
}

}  // namespace flbench::gpu::tile

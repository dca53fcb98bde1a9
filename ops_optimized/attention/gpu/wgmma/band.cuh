// SPDX-License-Identifier: Apache-2.0
// The Hopper kernels' causal, sliding-window and sequence-length mask, on a warp's 16 rows.
#pragma once

#include "ops_optimized/attention/gpu/wgmma/operands.cuh"

namespace flbench::attention {

/// Row r sees the columns from r + `low` to r + `high`, if it is under `rows` and they are under
/// `columns`.
struct Band {
  __device__ Band from(int row, int column) const {
    return {low + row - column, high + row - column, rows - row, columns - column};
  }

  /// Sets the other scores to -inf. Most tiles have none, and cost two comparisons.
  template <int COUNT>
  __device__ void apply(float (&scores)[COUNT]) const {
    const int row = lane() / 4;
    const int own = threadIdx.x % 4 * 2;
    if (low + WARP_ROWS > 1 || rows < WARP_ROWS) {
      const int least[] = {row < rows ? row + low - own : UNLIMITED,
                           row + 8 < rows ? row + 8 + low - own : UNLIMITED};
#pragma unroll
      for (int i = 0; i < COUNT; ++i)
        scores[i] = i / 4 * 8 + i % 2 < least[half_of(i)] ? -INFINITY : scores[i];
    }
    if (min(high + 1, columns) < 2 * COUNT) {
      const int most[] = {min(row + high, columns - 1) - own,
                          min(row + 8 + high, columns - 1) - own};
#pragma unroll
      for (int i = 0; i < COUNT; ++i)
        scores[i] = i / 4 * 8 + i % 2 > most[half_of(i)] ? -INFINITY : scores[i];
    }
  }

  int low, high, rows, columns;
};

}  // namespace flbench::attention

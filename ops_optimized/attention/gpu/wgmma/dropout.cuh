// SPDX-License-Identifier: Apache-2.0
// Dropout on a warp's 16 rows of probabilities. The draws are made in registers, from positions
// that do not depend on the tiling: see ops_spec/attention/dropout.h.
#pragma once

#include "ops_optimized/attention/gpu/wgmma/operands.cuh"

namespace flbench::attention {

/// Of a warp's first probability. `query` is the row in its tensor.
struct DropoutCoord {
  int64_t seed;
  int plane, query, key;
};

/// Replaces each probability that is not kept by `drop(probability)`. The lanes share out the
/// hashing of the columns.
template <bool IS_TRANSPOSED, int COUNT, class Drop>
__device__ void apply_dropout(float (&probs)[COUNT], const Dropout& dropout, const DropoutCoord& at,
                              Drop drop) {
  const auto hash = [&](bool is_of_key, int offset) {
    return is_of_key ? key_hash<uint32_t>(at.seed >> 32, at.key + offset)
                     : query_hash<uint32_t>(at.seed, at.plane, at.query + offset);
  };
  const uint32_t rows[] = {hash(IS_TRANSPOSED, lane() / 4), hash(IS_TRANSPOSED, lane() / 4 + 8)};
#pragma unroll
  for (int first = 0; first < COUNT; first += 32) {
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const uint32_t own = hash(!IS_TRANSPOSED, 2 * first + 2 * lane() + odd);
#pragma unroll
      for (int i = 0; i < 32; i += 4) {
        const uint32_t column = __shfl_sync(~0U, own, i + lane() % 4);
#pragma unroll
        for (int h = 0; h < 2; ++h) {
          float& prob = probs[first + i + 2 * h + odd];
          prob = rows[h] * column >= dropout.least_kept ? prob : drop(prob);
        }
      }
    }
  }
}

}  // namespace flbench::attention

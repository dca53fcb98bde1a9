// SPDX-License-Identifier: Apache-2.0
// The Mma in SIMT fp32, by shuffles and FMAs, for operands of any type and a card of any kind.
#pragma once

#include "ops_optimized/common/gpu/tile/fragment/fragment.cuh"

namespace flbench::gpu::tile {

struct SimtMma {
  using Element = float;
  using Pair = float2;
  static constexpr bool ROUNDS = false;

  __device__ static Pair pair(float x, float y) { return {x, y}; }
  __device__ static float2 floats(Pair pair) { return pair; }
  __device__ static float precise_operand(float value) { return value; }
  __device__ static void sync() { __syncthreads(); }

  __device__ static Pair transposed(Pair pair) {
    const auto element = [&](int e) {
      const int bits = lane() ^ (Acc::column(e) * 4 + Acc::row(0) / 2);
      const float even = shuffle_xor(pair.x, bits);
      const float odd = shuffle_xor(pair.y, bits);
      return Acc::row(0) % 2 == 0 ? even : odd;
    };
    const float first = element(0);
    return {first, element(1)};
  }

  template <bool STEP_MAJOR, bool TRANSPOSES, bool IS_B>
  __device__ static Fragment<SimtMma> read(const float* fragment) {
    static_assert(!STEP_MAJOR);
    Acc acc;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = TRANSPOSES ? Acc::column(i) : Acc::row(i);
      const int column = TRANSPOSES ? Acc::row(i) : Acc::column(i);
      acc.values[i] = fragment[row / 8 * 128 + column / 8 * 64 + row % 8 * 8 + column % 8];
    }
    return Fragment<SimtMma>::of(acc);
  }

  __device__ static void mma(Acc& acc, const Fragment<SimtMma>& a, const Fragment<SimtMma>& b) {
    mma_precise(acc, a.widened(), b.widened());
  }

  /// A row's 16 elements are in four lanes, which take turns.
  __device__ static void mma_precise(Acc& acc, const Acc& a, const Acc& b) {
#pragma unroll 1
    for (int turn = 0; turn < 4; ++turn) {
      float left[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) left[i] = shuffle_xor(a.values[i], turn);
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        const int bits = lane() ^ (Acc::column(e) * 4 + (lane() % 4 ^ turn));
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float right = shuffle_xor(b.values[i], bits);
          const int along = i & 5;  // its place in its row
          acc.values[(i & 2) * 2 + e] += left[along] * right;
          acc.values[(i & 2) * 2 + e + 2] += left[along + 2] * right;
        }
      }
    }
  }
};

}  // namespace flbench::gpu::tile

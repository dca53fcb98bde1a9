// SPDX-License-Identifier: Apache-2.0
// The Engine of true fp32, for operands of any type and a card of any kind.
#pragma once

#include "ops_optimized/linear_attention/gpu/squares.cuh"

namespace flbench::linear_attention {

struct FmaEngine {
  using Element = float;
  using Pair = float2;
  static constexpr bool ROUNDS = false;

  __device__ static DType dtype(const Recurrence& p) { return p.dtype; }
  __device__ static Pair pair(float x, float y) { return {x, y}; }
  __device__ static float2 floats(Pair pair) { return pair; }
  __device__ static float fine(float value) { return value; }
  __device__ static void sync() { __syncthreads(); }

  __device__ static Pair turned(Pair pair) {
    const auto element = [&](int e) {
      const int bits = own_lane() ^ (Sums::column(e) * 4 + Sums::row(0) / 2);
      const float even = from_lane(pair.x, bits);
      const float odd = from_lane(pair.y, bits);
      return Sums::row(0) % 2 == 0 ? even : odd;
    };
    const float first = element(0);
    return {first, element(1)};
  }

  template <bool BY_STEPS, bool TURNS, bool IS_RIGHT>
  __device__ static Square<FmaEngine> read(const float* square) {
    static_assert(!BY_STEPS);
    Sums sums;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = TURNS ? Sums::column(i) : Sums::row(i);
      const int column = TURNS ? Sums::row(i) : Sums::column(i);
      sums.x[i] = square[row / 8 * 128 + column / 8 * 64 + row % 8 * 8 + column % 8];
    }
    return Square<FmaEngine>::of(sums);
  }

  __device__ static void multiply(Sums& sums, const Square<FmaEngine>& a,
                                  const Square<FmaEngine>& b) {
    multiply_fine(sums, a.sums(), b.sums());
  }

  /// A row's 16 elements are in four lanes, which take turns.
  __device__ static void multiply_fine(Sums& sums, const Sums& a, const Sums& b) {
#pragma unroll 1
    for (int turn = 0; turn < 4; ++turn) {
      float left[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) left[i] = from_lane(a.x[i], turn);
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        const int bits = own_lane() ^ (Sums::column(e) * 4 + (own_lane() % 4 ^ turn));
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float right = from_lane(b.x[i], bits);
          const int along = i & 5;  // its place in its row
          sums.x[(i & 2) * 2 + e] += left[along] * right;
          sums.x[(i & 2) * 2 + e + 2] += left[along + 2] * right;
        }
      }
    }
  }
};

}  // namespace flbench::linear_attention

// SPDX-License-Identifier: Apache-2.0
// Matrices of 16 by 16, spread over a warp in mma.sync's layout, for kernels that chain small GEMMs
// in registers. Unlike the rest of the tile layer, they have a form for any card.
//
// A fragment is four blocks of 8 by 8: the upper and lower left, then the upper and lower right. A
// lane has one pair of neighbours from each. In memory a row of fragments is 16 steps by any number
// of channels if STEP_MAJOR, and otherwise channels by steps. Either way each eight channels have
// their two blocks together. An `Mma` class does the arithmetic:
//
//   Element, Pair               an operand's type, and two of them
//   ROUNDS                      whether they are coarser than fp32; if so, DTYPE names their type
//   pair(x, y), floats(pair)    conversions
//   transposed(pair)            the lane's pair of the transposed block
//   read<STEP_MAJOR, TRANSPOSES, IS_B>(at)   loads an A or B operand from shared memory
//   mma(acc, a, b)              acc += a b', of fragments
//   mma_precise(acc, a, b)      the same of accumulators; `b` has been through precise_operand(x)
//   sync()                      a warp's barrier. The whole block must call it, unless ROUNDS
#pragma once

#include "ops_optimized/common/gpu/tile/accumulator.cuh"

namespace flbench::gpu::tile {

/// The threads that hold a fragment. Comments call them a warp, whatever the hardware's warp size.
constexpr int LOGICAL_WARP = 32;
constexpr int SIDE = WARP_ROWS;
constexpr int AREA = SIDE * SIDE;

/// The elements from one fragment to the next. If step-major, each eight channels are padded to
/// avoid bank conflicts.
__host__ __device__ constexpr int fragment_pitch(bool step_major) {
  return step_major ? AREA + SIDE : AREA;
}

/// Reads from the lane whose index differs by these bits.
__device__ inline float shuffle_xor(float value, int bits) {
  return __shfl_xor_sync(~decltype(__activemask()){}, value, bits);
}

/// The place that a block takes when its fragment is transposed.
__device__ constexpr int transposed_block(int block) {
  return block / 2 + block % 2 * 2;
}

/// An fp32 accumulator of 16 by 16, of which each lane holds eight elements.
struct Acc : Accumulator<SIDE> {
  /// Where store() puts an element.
  __device__ static int place(int row, int column) {
    return (column / 8 * LOGICAL_WARP + row % 8 * 4 + column % 8 / 2) * 4 + row / 8 * 2 +
           column % 2;
  }

  __device__ void store(float* target) const {
    reinterpret_cast<float4*>(target)[lane()] = {values[0], values[1], values[2], values[3]};
    reinterpret_cast<float4*>(target)[lane() + LOGICAL_WARP] = {values[4], values[5], values[6],
                                                                values[7]};
  }

  __device__ static Acc load(const float* source) {
    const float4 left = reinterpret_cast<const float4*>(source)[lane()];
    const float4 right = reinterpret_cast<const float4*>(source)[lane() + LOGICAL_WARP];
    return {{{left.x, left.y, left.z, left.w, right.x, right.y, right.z, right.w}}};
  }

  __device__ static Acc load_transposed(const float* source) {
    Acc acc;
#pragma unroll
    for (int i = 0; i < 8; ++i) acc.values[i] = source[place(column(i), row(i))];
    return acc;
  }

  /// Of 16 scales, those for the lane's columns.
  __device__ static float4 column_scales(const float* scales) {
    const float2 left = *reinterpret_cast<const float2*>(scales + column(0));
    const float2 right = *reinterpret_cast<const float2*>(scales + column(4));
    return {left.x, left.y, right.x, right.y};
  }

  /// Multiplies each column by its own scale.
  __device__ Acc times(float4 f) const {
    return {{{values[0] * f.x, values[1] * f.y, values[2] * f.x, values[3] * f.y, values[4] * f.z,
              values[5] * f.w, values[6] * f.z, values[7] * f.w}}};
  }

  __device__ Acc plus(const Acc& other, float scale = 1) const {
    Acc acc;
#pragma unroll
    for (int i = 0; i < 8; ++i) acc.values[i] = values[i] + scale * other.values[i];
    return acc;
  }
};

/// An operand of 16 by 16, in the Mma's element type.
template <class Mma>
struct alignas(16) Fragment {
  __device__ static Fragment of(const Acc& acc) {
    Fragment fragment;
#pragma unroll
    for (int b = 0; b < 4; ++b)
      fragment.pairs[b] = Mma::pair(acc.values[2 * b], acc.values[2 * b + 1]);
    return fragment;
  }

  __device__ Acc widened() const {
    Acc acc;
#pragma unroll
    for (int b = 0; b < 4; ++b) {
      const float2 two = Mma::floats(pairs[b]);
      acc.values[2 * b] = two.x;
      acc.values[2 * b + 1] = two.y;
    }
    return acc;
  }

  __device__ Fragment transposed() const {
    Fragment fragment;
#pragma unroll
    for (int b = 0; b < 4; ++b) fragment.pairs[b] = Mma::transposed(pairs[transposed_block(b)]);
    return fragment;
  }

  typename Mma::Pair pairs[4];
};

/// A thread that has a channel's whole row writes the eight elements `value(n)` of one of its
/// halves.
template <class Mma, class Value>
__device__ void put_half_row(typename Mma::Element* fragments, int row, int half, Value value) {
  Fragment<Mma> eight;
#pragma unroll
  for (int n = 0; n < 4; ++n) eight.pairs[n] = Mma::pair(value(2 * n), value(2 * n + 1));
  *reinterpret_cast<Fragment<Mma>*>(fragments + row / 8 * 128 + half * 64 + row % 8 * 8) = eight;
}

}  // namespace flbench::gpu::tile

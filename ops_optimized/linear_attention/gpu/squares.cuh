// SPDX-License-Identifier: Apache-2.0
// Matrices of 16 by 16, spread over a team of 32 threads as the tensor cores have them.
//
// A square is four blocks of 8 by 8: the upper and lower left, then the upper and lower right. A
// lane has one pair of neighbours from each. In memory a square is steps by channels or, unless
// BY_STEPS, channels by steps. Either way each eight channels have their two blocks together.
// An Engine does the arithmetic:
//
//   Element, Pair               an operand's type, and two of them
//   ROUNDS                      whether they are coarser than fp32
//   dtype(p)                    that of q, k and v
//   pair(x, y), floats(pair)    conversions
//   turned(pair)                of the transposed block
//   read<BY_STEPS, TURNS, IS_RIGHT>(at)   from shared memory, for use on the left or the right
//   multiply(sums, a, b)        sums += a b', of squares
//   multiply_fine(sums, a, b)   the same of sums, and finer than an Element. `b` is of fine(x)
//   sync()                      among a team. The whole block must call it, unless ROUNDS
#pragma once

#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/linear_attention/chunk.h"

namespace flbench::linear_attention {

/// Whatever the size of a warp.
constexpr int TEAM = 32;
constexpr int SIDE = CHUNK;
constexpr int AREA = SIDE * SIDE;

/// The elements from a square to the next. By steps, each eight channels are padded so that a row
/// crosses every bank.
__host__ __device__ constexpr int square_pitch(bool by_steps) {
  return by_steps ? AREA + SIDE : AREA;
}

__device__ inline int own_lane() {
  return threadIdx.x % TEAM;
}

/// From the lane whose number differs by these bits.
__device__ inline float from_lane(float value, int bits) {
  return __shfl_xor_sync(~decltype(__activemask()){}, value, bits);
}

/// The place that a block takes when its square is transposed.
__device__ constexpr int turned_block(int block) {
  return block / 2 + block % 2 * 2;
}

struct Sums {
  __device__ static int row(int i) { return own_lane() / 4 + i / 2 % 2 * 8; }
  __device__ static int column(int i) { return own_lane() % 4 * 2 + i % 2 + i / 4 * 8; }

  /// Where store() puts an element.
  __device__ static int place(int row, int column) {
    return (column / 8 * TEAM + row % 8 * 4 + column % 8 / 2) * 4 + row / 8 * 2 + column % 2;
  }

  __device__ void store(float* target) const {
    reinterpret_cast<float4*>(target)[own_lane()] = {x[0], x[1], x[2], x[3]};
    reinterpret_cast<float4*>(target)[own_lane() + TEAM] = {x[4], x[5], x[6], x[7]};
  }

  __device__ static Sums load(const float* source) {
    const float4 left = reinterpret_cast<const float4*>(source)[own_lane()];
    const float4 right = reinterpret_cast<const float4*>(source)[own_lane() + TEAM];
    return {{left.x, left.y, left.z, left.w, right.x, right.y, right.z, right.w}};
  }

  __device__ static Sums load_turned(const float* source) {
    Sums sums;
#pragma unroll
    for (int i = 0; i < 8; ++i) sums.x[i] = source[place(column(i), row(i))];
    return sums;
  }

  /// Those of a lane's columns.
  __device__ static float4 own_of(const float* factors) {
    const float2 left = *reinterpret_cast<const float2*>(factors + column(0));
    const float2 right = *reinterpret_cast<const float2*>(factors + column(4));
    return {left.x, left.y, right.x, right.y};
  }

  /// Each column times its own factor.
  __device__ Sums times(float4 f) const {
    return {{x[0] * f.x, x[1] * f.y, x[2] * f.x, x[3] * f.y, x[4] * f.z, x[5] * f.w, x[6] * f.z,
             x[7] * f.w}};
  }

  __device__ Sums plus(const Sums& other, float factor = 1) const {
    Sums sums;
#pragma unroll
    for (int i = 0; i < 8; ++i) sums.x[i] = x[i] + factor * other.x[i];
    return sums;
  }

  float x[8];
};

template <class E>
struct alignas(16) Square {
  __device__ static Square of(const Sums& sums) {
    Square square;
#pragma unroll
    for (int b = 0; b < 4; ++b) square.pairs[b] = E::pair(sums.x[2 * b], sums.x[2 * b + 1]);
    return square;
  }

  __device__ Sums sums() const {
    Sums sums;
#pragma unroll
    for (int b = 0; b < 4; ++b) {
      const float2 two = E::floats(pairs[b]);
      sums.x[2 * b] = two.x;
      sums.x[2 * b + 1] = two.y;
    }
    return sums;
  }

  __device__ Square turned() const {
    Square square;
#pragma unroll
    for (int b = 0; b < 4; ++b) square.pairs[b] = E::turned(pairs[turned_block(b)]);
    return square;
  }

  typename E::Pair pairs[4];
};

/// A thread that has a channel's whole row writes the eight elements `value(n)` of one of its
/// halves.
template <class E, class Value>
__device__ void put_half_row(typename E::Element* squares, int row, int half, Value value) {
  Square<E> eight;
#pragma unroll
  for (int n = 0; n < 4; ++n) eight.pairs[n] = E::pair(value(2 * n), value(2 * n + 1));
  *reinterpret_cast<Square<E>*>(squares + row / 8 * 128 + half * 64 + row % 8 * 8) = eight;
}

/// Starts to bring 64 bytes into L2.
__device__ inline void prefetch_line([[maybe_unused]] const void* address) {
#if FLBENCH_GPU_PTX
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

/// The same of a run of bytes, by a whole block. Its ends are aligned to 16.
__device__ inline void prefetch_run(const void* first, int bytes) {
#if FLBENCH_GPU_HOPPER_PTX
  if (threadIdx.x == 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes));
#else
  for (int at = 64 * threadIdx.x; at < bytes; at += 64 * blockDim.x)
    prefetch_line(static_cast<const char*>(first) + at);
#endif
}

}  // namespace flbench::linear_attention

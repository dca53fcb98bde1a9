// SPDX-License-Identifier: Apache-2.0
// Fragments and accumulators: matrices of 16 by 16, spread over a warp in mma.sync's layout.
//
// A fragment is four blocks of 8 by 8: the upper and lower left, then the upper and lower right. A
// lane has one pair of neighbours from each. In memory it is steps by channels if STEP_MAJOR, and
// otherwise channels by steps. Either way each eight channels have their two blocks together. An
// `Mma` class does the arithmetic:
//
//   Element, Pair               an operand's type, and two of them
//   ROUNDS                      whether they are coarser than fp32
//   dtype(p)                    that of q, k and v
//   pair(x, y), floats(pair)    conversions
//   transposed(pair)            the lane's pair of the transposed block
//   read<STEP_MAJOR, TRANSPOSES, IS_B>(at)   loads an A or B operand from shared memory
//   mma(acc, a, b)              acc += a b', of fragments
//   mma_precise(acc, a, b)      the same of accumulators; `b` has been through precise_operand(x)
//   sync()                      a warp's barrier. The whole block must call it, unless ROUNDS
#pragma once

#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/linear_attention/chunk.h"

namespace flbench::linear_attention {

/// The threads that hold a fragment. Comments call them a warp, whatever the hardware's warp size.
constexpr int LOGICAL_WARP = 32;
constexpr int SIDE = CHUNK;
constexpr int AREA = SIDE * SIDE;

/// The elements from one fragment to the next. If step-major, each eight channels are padded to
/// avoid bank conflicts.
__host__ __device__ constexpr int fragment_pitch(bool step_major) {
  return step_major ? AREA + SIDE : AREA;
}

__device__ inline int lane_id() {
  return threadIdx.x % LOGICAL_WARP;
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
struct Acc {
  __device__ static int row(int i) { return lane_id() / 4 + i / 2 % 2 * 8; }
  __device__ static int column(int i) { return lane_id() % 4 * 2 + i % 2 + i / 4 * 8; }

  /// Where store() puts an element.
  __device__ static int place(int row, int column) {
    return (column / 8 * LOGICAL_WARP + row % 8 * 4 + column % 8 / 2) * 4 + row / 8 * 2 +
           column % 2;
  }

  __device__ void store(float* target) const {
    reinterpret_cast<float4*>(target)[lane_id()] = {x[0], x[1], x[2], x[3]};
    reinterpret_cast<float4*>(target)[lane_id() + LOGICAL_WARP] = {x[4], x[5], x[6], x[7]};
  }

  __device__ static Acc load(const float* source) {
    const float4 left = reinterpret_cast<const float4*>(source)[lane_id()];
    const float4 right = reinterpret_cast<const float4*>(source)[lane_id() + LOGICAL_WARP];
    return {{left.x, left.y, left.z, left.w, right.x, right.y, right.z, right.w}};
  }

  __device__ static Acc load_transposed(const float* source) {
    Acc acc;
#pragma unroll
    for (int i = 0; i < 8; ++i) acc.x[i] = source[place(column(i), row(i))];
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
    return {{x[0] * f.x, x[1] * f.y, x[2] * f.x, x[3] * f.y, x[4] * f.z, x[5] * f.w, x[6] * f.z,
             x[7] * f.w}};
  }

  __device__ Acc plus(const Acc& other, float scale = 1) const {
    Acc acc;
#pragma unroll
    for (int i = 0; i < 8; ++i) acc.x[i] = x[i] + scale * other.x[i];
    return acc;
  }

  float x[8];
};

/// An operand of 16 by 16, in the Mma's element type.
template <class Mma>
struct alignas(16) Fragment {
  __device__ static Fragment of(const Acc& acc) {
    Fragment fragment;
#pragma unroll
    for (int b = 0; b < 4; ++b) fragment.pairs[b] = Mma::pair(acc.x[2 * b], acc.x[2 * b + 1]);
    return fragment;
  }

  __device__ Acc widened() const {
    Acc acc;
#pragma unroll
    for (int b = 0; b < 4; ++b) {
      const float2 two = Mma::floats(pairs[b]);
      acc.x[2 * b] = two.x;
      acc.x[2 * b + 1] = two.y;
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

/// Prefetches 64 bytes into L2.
__device__ inline void prefetch_line([[maybe_unused]] const void* address) {
#if FLBENCH_GPU_PTX
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

/// A whole block prefetches a range of bytes, whose ends are aligned to 16.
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

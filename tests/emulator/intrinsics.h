// SPDX-License-Identifier: Apache-2.0
// CUDA's vector types and device functions, on the executor.
#pragma once

#include <bit>
#include <cmath>
#include <type_traits>
#include <utility>

#include "tests/emulator/executor.h"

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

constexpr int warpSize = FLBENCH_GPU_LANES;
/// A bit for each lane.
using LaneMask = std::conditional_t<warpSize == 32, uint32_t, uint64_t>;

/// Declared for its type. The executor does not model which lanes are converged.
LaneMask __activemask();

inline void __syncthreads() {
  flbench::emulator::barrier(false);
}

inline int __syncthreads_count(int flag) {
  return flbench::emulator::barrier(flag != 0);
}

inline int __syncthreads_or(int flag) {
  return __syncthreads_count(flag) > 0;
}

inline int __any_sync(LaneMask mask, int flag) {
  return flbench::emulator::ballot(mask, flag != 0) != 0;
}

inline float __shfl_xor_sync(LaneMask mask, float value, int distance, int width = warpSize) {
  const int own = flbench::emulator::lane();
  const int other = own ^ distance;
  const int source = other / width > own / width ? own : other;
  return std::bit_cast<float>(
      flbench::emulator::shuffle(mask, std::bit_cast<uint32_t>(value), source));
}

// One thread runs at a time, so memory is always in order.
inline void __threadfence() {}

inline unsigned atomicAdd(unsigned* target, unsigned value) {
  return std::exchange(*target, *target + value);
}

[[noreturn]] inline void __trap() {
  flbench::emulator::stop("the kernel trapped");
}

template <class T>
T __ldg(const T* source) {
  flbench::emulator::check_aligned(source, sizeof(T));
  return *source;
}

inline int __clz(unsigned value) {
  return std::countl_zero(value);
}

inline int __popc(unsigned value) {
  return std::popcount(value);
}

inline uint64_t __umul64hi(uint64_t a, uint64_t b) {
  return static_cast<__uint128_t>(a) * b >> 64;
}

inline float __uint_as_float(unsigned bits) {
  return std::bit_cast<float>(bits);
}

/// Gives zero for a divisor whose reciprocal is subnormal, as a card's does.
inline float __fdividef(float a, float b) {
  return a * (std::abs(b) > 0x1p126F ? std::copysign(0.0F, b) : 1 / b);
}

inline float rsqrtf(float x) {
  return 1 / std::sqrt(x);
}

template <class A, class B>
std::common_type_t<A, B> min(A a, B b) {
  return std::min<std::common_type_t<A, B>>(a, b);
}

template <class A, class B>
std::common_type_t<A, B> max(A a, B b) {
  return std::max<std::common_type_t<A, B>>(a, b);
}

// SPDX-License-Identifier: Apache-2.0
// Turns a word of 4-bit codes into a 16-bit A fragment, two codes at a time and with no conversion
// instruction.
#pragma once

#include "ops_optimized/common/gpu/mma.cuh"
#include "ops_spec/quantized/w4a16_operands.h"

namespace flbench::quantized {

/// It has the scales and zero points of a thread's two rows, in one group.
template <class T, bool IS_E2M1>
class Dequantizer {
 public:
  __device__ void set_row(int half, uint32_t scale_bits, uint32_t zero) {
    // By multiplications, since unpack() keeps the ALU pipe full.
    scale_bits_[half] = scale_bits;
    offsets_[half] = as_two(zero * TWICE + WHOLE);
  }

  __device__ float scale(int half) const {
    return IS_F16 ? __half2float(__ushort_as_half(scale_bits_[half]))
                  : __uint_as_float(scale_bits_[half] * 0x10000);
  }

  /// Without `SCALES` the values are exact, and the caller scales their sums.
  template <bool SCALES>
  __device__ void unpack(uint32_t word, uint32_t* fragment) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Two values = IS_E2M1
                       ? from_e2m1s(word, 4 * i)
                       : __hsub2(as_two(masked_or(word >> 4 * i, NIBBLES, WHOLE)), offsets_[i % 2]);
      if constexpr (SCALES) values = __hmul2(values, as_two(scale_bits_[i % 2] * TWICE));
      fragment[i] = reinterpret_cast<const uint32_t&>(values);
    }
  }

 private:
  using Two = gpu::Two<T>;
  static constexpr bool IS_F16 = std::is_same_v<T, __half>;
  static constexpr uint32_t NIBBLES = 0x000f000f, TWICE = 0x00010001;
  /// Twice the number whose last place is 1. With a code for its last bits, it is that much more.
  static constexpr uint32_t WHOLE = IS_F16 ? 0x64006400 : 0x43004300;

  __device__ static Two as_two(uint32_t bits) { return reinterpret_cast<const Two&>(bits); }

  /// (a & mask) | b in one instruction, which the compiler does not find for two constants.
  __device__ static uint32_t masked_or(uint32_t a, uint32_t mask, uint32_t b) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(a) : "r"(mask), "r"(b));
    return a;
  }

  /// A code's last three bits, put at the low end of T's exponent, are its size times a tiny power
  /// of two. That holds for 0.5 too, which is subnormal in both types.
  __device__ static Two from_e2m1s(uint32_t word, int bit) {
    constexpr int SHIFT = IS_F16 ? 9 : 6;
    constexpr uint32_t SIZES = 0x00070007 << SHIFT, SIGNS = 0x80008000;
    constexpr uint32_t RESTORES = IS_F16 ? 0x74007400 : 0x7e807e80;  // 2^14, 2^126
    const uint32_t sizes = bit <= SHIFT ? word << (SHIFT - bit) : word >> (bit - SHIFT);
    return __hmul2(as_two(masked_or(sizes, SIZES, word << (12 - bit) & SIGNS)), as_two(RESTORES));
  }

  uint32_t scale_bits_[2];
  Two offsets_[2];
};

}  // namespace flbench::quantized

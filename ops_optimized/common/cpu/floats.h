// SPDX-License-Identifier: Apache-2.0
// The vector that CPU operators compute in, and its arithmetic. A file named *_cpu.cpp is built
// once per instruction set; CPU_CAPABILITY names the set, and a namespace that keeps the builds
// apart.
#pragma once

#include <ATen/cpu/vec/functional.h>
#include <ATen/cpu/vec/vec.h>

#include "flbench/kernel.h"
#include "ops_optimized/common/polynomial.h"

#if defined(CPU_CAPABILITY_AVX512)
#define FLBENCH_ISA "avx512"
#define FLBENCH_ISA_NEEDS (::flbench::HAS_AVX2_SUPPORT | ::flbench::HAS_AVX512_SUPPORT)
#elif defined(CPU_CAPABILITY_AVX2)
#define FLBENCH_ISA "avx2"
#define FLBENCH_ISA_NEEDS ::flbench::HAS_AVX2_SUPPORT
#else
#define FLBENCH_ISA "portable"
#define FLBENCH_ISA_NEEDS 0
#endif

/// Registers this build of an optimized CPU kernel.
#define FLBENCH_CPU_KERNEL(op, function) \
  FLBENCH_KERNEL_NEEDING(op, "cpu", "optimized", function, FLBENCH_ISA_NEEDS)

namespace flbench::cpu {
inline namespace CPU_CAPABILITY {

using Vec = at::vec::Vectorized<float>;

/// Several registers of fp32, worked in step so that their dependency chains overlap.
struct Floats {
  static constexpr int REGISTERS = Vec::size() == 16 ? 4 : 2;
  static constexpr int64_t SIZE = int64_t{REGISTERS} * Vec::size();

  Floats() = default;
  FLBENCH_INLINE Floats(float value) {  // NOLINT(google-explicit-constructor): constants mix in
    for (Vec& part : parts) part = Vec(value);
  }

  Vec parts[REGISTERS];
};

/// Applies `function` to each register of its operands.
template <class Function, class... Operands>
FLBENCH_INLINE Floats map(Function function, const Operands&... operands) {
  Floats result;
#pragma GCC unroll 4
  for (int r = 0; r < Floats::REGISTERS; ++r) result.parts[r] = function(operands.parts[r]...);
  return result;
}

FLBENCH_INLINE Floats operator+(const Floats& a, const Floats& b) {
  return map(std::plus<>(), a, b);
}
FLBENCH_INLINE Floats operator-(const Floats& a, const Floats& b) {
  return map(std::minus<>(), a, b);
}
FLBENCH_INLINE Floats operator*(const Floats& a, const Floats& b) {
  return map(std::multiplies<>(), a, b);
}

/// `T` is the output type: approximations are as exact as it can show, and no more.
template <class T>
struct Math {
  using Element = T;
  using Value = Floats;
  /// Significant bits of the output type.
  static constexpr int BITS = std::numeric_limits<T>::digits;

  FLBENCH_INLINE static Floats abs(const Floats& x) {
    return map([](Vec v) { return v.abs(); }, x);
  }
  /// With a NaN operand, min and max may return either one.
  FLBENCH_INLINE static Floats min(const Floats& a, const Floats& b) {
    return map([](Vec x, Vec y) { return at::vec::clamp_max(x, y); }, a, b);
  }
  FLBENCH_INLINE static Floats max(const Floats& a, const Floats& b) {
    return map([](Vec x, Vec y) { return at::vec::clamp_min(x, y); }, a, b);
  }
  FLBENCH_INLINE static Floats fma(const Floats& a, const Floats& b, const Floats& c) {
    return map([](Vec x, Vec y, Vec z) { return at::vec::fmadd(x, y, z); }, a, b, c);
  }
  FLBENCH_INLINE static Floats reciprocal(const Floats& x) {
    return map([](Vec v) { return Vec(1) / v; }, x);
  }
  FLBENCH_INLINE static Floats divide(const Floats& a, const Floats& b) {
    return map(std::divides<>(), a, b);
  }
  FLBENCH_INLINE static Floats sqrt(const Floats& x) {
    return map([](Vec v) { return v.sqrt(); }, x);
  }
  /// Of a value that is the same in every lane, such as a row's sum.
  FLBENCH_INLINE static Floats rsqrt(const Floats& x) {
    return static_cast<float>(1 / std::sqrt(double{first(x)}));
  }
  FLBENCH_INLINE static Floats log(const Floats& x) {
    return map([](Vec v) { return v.log(); }, x);
  }
  FLBENCH_INLINE static float exact_exp(float x) { return std::exp(x); }
  FLBENCH_INLINE static float first(const Floats& x) {
    float lanes[Vec::size()];
    x.parts[0].store(lanes);
    return lanes[0];
  }
  /// What would be read back after a store. It is defined in memory.h.
  FLBENCH_INLINE static Floats rounded(const Floats& x);
  FLBENCH_INLINE static Floats clamp_keeping_nan(const Floats& x, float limit) {
    return min(max(x, -limit), limit);  // at::vec's clamps keep a NaN in their first operand
  }
  /// a > b ? 0 : value
  FLBENCH_INLINE static Floats zero_where_greater(const Floats& a, const Floats& b,
                                                  const Floats& value) {
    return map([](Vec x, Vec y, Vec v) { return select_greater(x, y, Vec(0), v); }, a, b, value);
  }
  FLBENCH_INLINE static Floats zero_unless_finite(const Floats& x) {
    return map([](Vec v) { return select_greater(Vec(INFINITY), v.abs(), v, Vec(0)); }, x);
  }
  /// x < 0 ? negative : otherwise
  FLBENCH_INLINE static Floats where_negative(const Floats& x, const Floats& negative,
                                              const Floats& otherwise) {
    return map([](Vec v, Vec a, Vec b) { return select_greater(Vec(0), v, a, b); }, x, negative,
               otherwise);
  }

  /// 2^x for |x| <= 126, and NaN for NaN. Anything else gives garbage.
  FLBENCH_INLINE static Floats exp2_in_range(const Floats& x) {
    // Adding 1.5 * 2^23 rounds to an integer and leaves it, biased, in the lowest bits.
    constexpr float ROUNDER = 0x1.8p23F + 127;
    const Floats rounded = x + ROUNDER;
    return exp2_fraction(x - (rounded - ROUNDER)) * map(low_bits_as_exponent, rounded);
  }

  /// e^x for x <= 0. What would be denormal comes out as 0.
  FLBENCH_INLINE static Floats exp(const Floats& x) {
    return exp2_in_range(max(x * 1.4426950408889634F, -127));
  }

 private:
  /// 2^f for |f| <= 1/2; the coefficients come from scripts/fit_polynomials.py.
  FLBENCH_INLINE static Floats exp2_fraction(const Floats& f) {
    if constexpr (BITS <= 8) {
      return polynomial<Math>(f, 1.0F, 0.693282954F, 0.242211179F, 0.055008909F);
    } else if constexpr (BITS <= 11) {
      return polynomial<Math>(f, 1.0F, 0.69312419F, 0.240240986F, 0.0559064578F, 0.00958286351F);
    } else {
      return polynomial<Math>(f, 1.0F, 0.693147203F, 0.240226479F, 0.0555033246F, 0.00961843735F,
                              0.00133988772F, 0.000153533695F);
    }
  }

  FLBENCH_INLINE static Vec low_bits_as_exponent(Vec v) {
    using Ints = at::vec::Vectorized<int32_t>;
    return at::vec::cast<float>(at::vec::cast<int32_t>(v) << Ints(23));
  }

  FLBENCH_INLINE static Vec select_greater(Vec a, Vec b, Vec greater, Vec otherwise) {
#if defined(CPU_CAPABILITY_AVX512)  // at::vec would turn the mask into a vector and back
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), otherwise, greater);
#else
    return Vec::blendv(otherwise, greater, a > b);
#endif
  }
};

/// Combines all the lanes into one number. `combine` takes two registers.
template <class Combine>
FLBENCH_INLINE float reduce_lanes(const Floats& values, Combine combine) {
  Vec all = values.parts[0];
  for (int r = 1; r < Floats::REGISTERS; ++r) all = combine(all, values.parts[r]);
  return at::vec::vec_reduce_all<float>(combine, all);
}

}  // namespace CPU_CAPABILITY
}  // namespace flbench::cpu

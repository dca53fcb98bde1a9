// SPDX-License-Identifier: Apache-2.0
// SiLU's mathematics for the CPU and GPU elementwise skeletons: x sigmoid(x), from one exp2 and one
// reciprocal. As in PyTorch, the value at -inf and the slope at either infinity are NaN.
#pragma once

#include "ops_optimized/common/polynomial.h"

namespace flbench::silu {

/// exp(-x) and the sigmoid stay normal numbers up to here. Past it the sigmoid is 0 or 1.
constexpr float SATURATION = 87;

/// exp(-x), for |x| <= SATURATION.
template <class Math, class V = typename Math::Value>
FLBENCH_INLINE V odds_against(const V& x) {
  const V power = x * -1.4426950408889634F;
  const V odds = Math::exp2_in_range(power);
  if constexpr (Math::BITS < 24) return odds;
  // The power's rounding would cost up to 64 ulp. The two constants add up to log(2).
  const V excess = Math::fma(power, -1.9046543e-9F, Math::fma(power, 0.6931471824645996F, x));
  return Math::fma(odds, excess * -1.0F, odds);
}

template <class Math>
struct Forward {
  using V = typename Math::Value;
  static constexpr int INPUTS = 1;
  static constexpr int OUTPUTS = 1;

  FLBENCH_INLINE void operator()(const V* in, V* out) const {
    const V x = Math::clamp_keeping_nan(in[0], SATURATION);
    const V sigmoid = Math::reciprocal(1 + odds_against<Math>(x));
    out[0] = in[0] * Math::zero_where_greater(-SATURATION, in[0], sigmoid);
  }
};

template <class Math>
struct Backward {
  using V = typename Math::Value;
  static constexpr int INPUTS = 2;  // dy, x
  static constexpr int OUTPUTS = 1;

  FLBENCH_INLINE void operator()(const V* in, V* out) const {
    const V x = Math::clamp_keeping_nan(in[1], SATURATION);
    const V odds = odds_against<Math>(x);
    const V sigmoid = Math::reciprocal(1 + odds);
    const V one_if_finite = Math::fma(in[1], 0, 1);
    const V slope = Math::zero_where_greater(-SATURATION, in[1], sigmoid) *
                    Math::fma(odds * sigmoid, x, one_if_finite);
    out[0] = in[0] * slope;
  }
};

}  // namespace flbench::silu

// SPDX-License-Identifier: Apache-2.0
// GELU's mathematics for the CPU and GPU elementwise skeletons.
//
// A library erf costs more than moving a 16-bit element does, so it is replaced. With a = |x| and
// Q the upper tail of the normal distribution,
//
//   gelu(x) = x (x < 0 ? Q(a) : 1 - Q(a))     gelu'(x) = x < 0 ? r : 1 - r,  r = Q(a) - a phi(a)
//
// log2 Q is nearly a parabola, and so is log2 r once r's one root is divided out. Each therefore
// takes one short polynomial and one exp2, and keeps its relative accuracy in the negative tail,
// where 1 + erf cancels. The degree follows the output type; scripts/fit_polynomials.py makes the
// coefficients. The tanh form is rewritten as x sigmoid(2u): one exp2 and one reciprocal.
//
// A tail is cut to zero before x multiplies it, so that an infinite x gives NaN as in PyTorch. That
// NaN is how GradScaler learns of an f16 overflow.
#pragma once

#include "ops_optimized/common/polynomial.h"

namespace flbench::gelu {

/// Past this |x| the tail terms are under 4e-8 and are dropped.
constexpr float CUTOFF = 6;
constexpr float SLOPE_ROOT = 0.7517915247F;

template <class Math>
struct Erf {
  using V = typename Math::Value;
  static constexpr int INPUTS = 1;
  static constexpr int OUTPUTS = 1;

  FLBENCH_INLINE static V log2_tail(const V& a) {
    if constexpr (Math::BITS <= 8) {
      return polynomial<Math>(a, -1.00011515F, -1.1492059F, -0.464190135F, -0.0480551184F,
                              0.00572331304F, -0.000303453683F);
    } else if constexpr (Math::BITS <= 11) {
      return polynomial<Math>(a, -0.999998528F, -1.15116204F, -0.458849013F, -0.0533562888F,
                              0.00806901754F, -0.000771233818F, 3.37968749e-05F);
    } else {
      return polynomial<Math>(a, -0.99999999F, -1.15110483F, -0.459215659F, -0.0524576499F,
                              0.00697559372F, -3.24601087e-05F, -0.000255321521F, 6.48762139e-05F,
                              -7.71136767e-06F, 3.75129714e-07F);
    }
  }

  FLBENCH_INLINE void operator()(const V* in, V* out) const {
    const V a = Math::abs(in[0]);
    const V tail = Math::zero_where_greater(a, CUTOFF, Math::exp2_in_range(log2_tail(a)));
    out[0] = in[0] * Math::where_negative(in[0], tail, 1 - tail);
  }
};

template <class Math>
struct ErfBackward {
  using V = typename Math::Value;
  static constexpr int INPUTS = 2;  // dy, x
  static constexpr int OUTPUTS = 1;

  FLBENCH_INLINE static V log2_factor(const V& a) {
    if constexpr (Math::BITS <= 8) {
      return polynomial<Math>(a, -0.588698857F, -0.377859328F, -0.576437015F, -0.0373158587F,
                              0.00545113795F, -0.000330117802F);
    } else if constexpr (Math::BITS <= 11) {
      return polynomial<Math>(a, -0.588430584F, -0.382499422F, -0.563667449F, -0.0499934007F,
                              0.0110677475F, -0.00146078593F, 8.38741399e-05F);
    } else {
      return polynomial<Math>(a, -0.58840453F, -0.383200729F, -0.560581013F, -0.0551114823F,
                              0.0151537391F, -0.00317556828F, 0.000460745466F, -3.80569232e-05F,
                              7.90700422e-07F, 7.46677688e-08F);
    }
  }

  FLBENCH_INLINE void operator()(const V* in, V* out) const {
    const V a = Math::abs(in[1]);
    const V tail = Math::zero_where_greater(a, CUTOFF, Math::exp2_in_range(log2_factor(a)));
    const V r = (SLOPE_ROOT - a) * tail;
    out[0] = in[0] * Math::where_negative(in[1], r, 1 - r);
  }
};

/// 2u = x (LINEAR + CUBIC x^2), where gelu(x) = x (1 + tanh u) / 2.
constexpr float LINEAR = 1.5957691216057308F;
constexpr float CUBIC = 0.0713548162726003F;
constexpr float LOG2E = 1.4426950408889634F;
/// exp(-2u) stays finite up to here, where the sigmoid is within 1e-33 of 0 or 1.
constexpr float SATURATION = 9.5F;

/// exp(-2u).
template <class Math, class V = typename Math::Value>
FLBENCH_INLINE V odds_against(const V& x) {
  return Math::exp2_in_range(x * polynomial<Math>(x * x, -LINEAR * LOG2E, -CUBIC * LOG2E));
}

template <class Math>
struct Tanh {
  using V = typename Math::Value;
  static constexpr int INPUTS = 1;
  static constexpr int OUTPUTS = 1;

  FLBENCH_INLINE void operator()(const V* in, V* out) const {
    const V x = Math::min(Math::max(in[0], -SATURATION), SATURATION);
    const V sigmoid = Math::reciprocal(1 + odds_against<Math>(x));
    out[0] = in[0] * Math::zero_where_greater(-SATURATION, in[0], sigmoid);
  }
};

template <class Math>
struct TanhBackward {
  using V = typename Math::Value;
  static constexpr int INPUTS = 2;  // dy, x
  static constexpr int OUTPUTS = 1;

  FLBENCH_INLINE void operator()(const V* in, V* out) const {
    const V x = Math::clamp_keeping_nan(in[1], SATURATION);
    const V odds = odds_against<Math>(x);
    const V sigmoid = Math::reciprocal(1 + odds);
    const V inner_slope = x * polynomial<Math>(x * x, LINEAR, 3 * CUBIC);
    const V one_if_finite = Math::fma(in[1], 0, 1);
    out[0] = in[0] * sigmoid * Math::fma(odds * sigmoid, inner_slope, one_if_finite);
  }
};

}  // namespace flbench::gelu

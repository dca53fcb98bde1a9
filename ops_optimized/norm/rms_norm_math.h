// SPDX-License-Identifier: Apache-2.0
// The mathematics of rms_norm and add_rms_norm, for the CPU and GPU row skeletons.
#pragma once

#include "ops_optimized/common/row_operator.h"

namespace flbench::rms_norm {

template <class Math, bool ADDS>
struct AnyForward : RowOperator {
  using V = typename Math::Value;
  static constexpr int INPUTS = ADDS ? 2 : 1;   // x, residual
  static constexpr int COLUMNS = 1;             // weight
  static constexpr int OUTPUTS = ADDS ? 2 : 1;  // y, x + residual
  static constexpr int SAVED = 1;               // rstd
  static constexpr bool READS_COLUMNS = true;

  explicit AnyForward(const KernelCall& call)
      : eps(static_cast<float>(call.scalars[0].real)),
        inverse_width(1 / static_cast<float>(call.inputs[0].sizes[1])) {}

  /// The sum is normalized as it is stored, since that is what the backward will see.
  template <class At>
  FLBENCH_INLINE static V source(const At& at) {
    if constexpr (ADDS) {
      return Math::rounded(at.in(0) + at.in(1));
    } else {
      return at.in(0);
    }
  }

  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    V squares = 0;
    row.each(
        [&](const auto& at) {
          const V x = source(at);
          squares = Math::fma(x, x, squares);
        },
        squares);
    const V rstd = Math::rsqrt(Math::fma(row.sum(squares), inverse_width, eps));
    row.write([&](auto& at) {
      const V x = source(at);
      at.put(0, x * rstd * at.column(0));
      if constexpr (ADDS) at.put(1, x);
    });
    row.save(0, rstd);
  }

  float eps, inverse_width;
};

/// With n the normalized row and g = dy weight: dx = rstd (g - n mean(g n)).
template <class Math, bool ADDS>
struct AnyBackward : RowOperator {
  using V = typename Math::Value;
  static constexpr int INPUTS = ADDS ? 3 : 2;  // dy, x, the gradient that x has from elsewhere
  static constexpr int COLUMNS = 1;            // weight
  static constexpr int GIVEN = 1;              // rstd
  static constexpr int COLUMN_SUMS = 1;        // dweight
  static constexpr bool READS_COLUMNS = true;
  static constexpr bool SUMS_COLUMNS_ALONE = true;

  explicit AnyBackward(const KernelCall& call)
      : inverse_width(1 / static_cast<float>(call.inputs[0].sizes[1])) {}

  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    const V rstd = row.given(0);
    V dot = 0;
    row.each([&](const auto& at) { dot = Math::fma(at.in(0) * at.column(0), at.in(1), dot); }, dot);
    const V slope = row.sum(dot) * rstd * -inverse_width;
    row.write([&](auto& at) {
      const V dy = at.in(0);
      const V normalized = at.in(1) * rstd;
      const V inner = Math::fma(normalized, slope, dy * at.column(0));
      if constexpr (ADDS) {
        at.put(0, Math::fma(inner, rstd, at.in(2)));
      } else {
        at.put(0, inner * rstd);
      }
      at.add(0, dy * normalized);
    });
  }

  float inverse_width;
};

template <class Math>
using Forward = AnyForward<Math, false>;
template <class Math>
using Backward = AnyBackward<Math, false>;
template <class Math>
using AddForward = AnyForward<Math, true>;
template <class Math>
using AddBackward = AnyBackward<Math, true>;

}  // namespace flbench::rms_norm

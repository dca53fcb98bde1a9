// SPDX-License-Identifier: Apache-2.0
// layer_norm's mathematics for the CPU and GPU row skeletons.
#pragma once

#include <cmath>

#include "ops_optimized/common/row_operator.h"

namespace flbench::layer_norm {

/// The mean of squares less the squared mean gives the variance from one reduction, but cancels
/// where the mean is large. Only such a row, which is already on chip, is reduced again, about its
/// mean so far. That also refines the mean, until a constant row is its own mean exactly.
template <class Math>
struct Forward : RowOperator {
  using V = typename Math::Value;
  static constexpr int COLUMNS = 2;  // weight, bias
  static constexpr int SAVED = 2;    // mean, rstd
  static constexpr bool READS_COLUMNS = true;

  explicit Forward(const KernelCall& call)
      : eps(static_cast<float>(call.scalars[0].real)),
        inverse_width(1 / static_cast<float>(call.inputs[0].sizes[1])) {}

  /// A row's mean is pivot + shift.
  struct Moments {
    FLBENCH_INLINE Moments(const V& pivot, const V& shift, const V& mean_square)
        : pivot(pivot),
          shift(shift),
          variance(Math::first(mean_square) < INFINITY ? mean_square - shift * shift
                                                       : mean_square) {}

    FLBENCH_INLINE bool is_accurate() const {
      return 4 * Math::first(shift * shift) <= Math::first(variance) &&
             Math::first(variance) < INFINITY;
    }

    V pivot, shift, variance;
  };

  template <class Row>
  FLBENCH_INLINE Moments about_zero(Row& row) const {
    V total = 0;
    V squares = 0;
    row.each(
        [&](const auto& at) {
          total = total + at.in(0);
          squares = Math::fma(at.in(0), at.in(0), squares);
        },
        total, squares);
    const auto sums = row.sum(total, squares);
    return {0, sums.first * inverse_width, sums.second * inverse_width};
  }

  /// Terms are divided before they are added, so that the mean cannot overflow.
  template <class Row>
  FLBENCH_INLINE Moments about(const V& pivot, Row& row) const {
    V shift = 0;
    V squares = 0;
    row.each(
        [&](const auto& at) {
          const V centred = at.real(at.in(0) - pivot);
          shift = Math::fma(centred, inverse_width, shift);
          squares = Math::fma(centred, centred, squares);
        },
        shift, squares);
    const auto sums = row.sum(shift, squares);
    return {pivot, sums.first, sums.second * inverse_width};
  }

  /// Not a loop, out of which nvcc would hoist every element's conversion, and spill them.
  template <int TIMES, class Row>
  FLBENCH_INLINE void refine(Moments& found, Row& row) const {
    if (__builtin_expect(!row.any(!found.is_accurate()), 1)) return;
    const V pivot = found.pivot + found.shift;
    const Moments refined = about(Math::first(Math::abs(pivot)) < INFINITY ? pivot : V(0), row);
    if (!found.is_accurate()) found = refined;
    if constexpr (TIMES > 1) refine<TIMES - 1>(found, row);
  }

  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    Moments found = about_zero(row);
    refine<3>(found, row);
    const V mean = found.pivot + found.shift;
    const V rstd = Math::rsqrt(found.variance + eps);
    // What the mean lost to rounding, in deviations.
    const V correction = ((mean - found.pivot) - found.shift) * rstd;
    row.write([&](auto& at) {
      at.put(0,
             Math::fma(Math::fma(at.in(0) - mean, rstd, correction), at.column(0), at.column(1)));
    });
    row.save(0, mean);
    row.save(1, rstd);
  }

  float eps, inverse_width;
};

/// With n the normalized row and g = dy weight: dx = rstd (g - mean(g) - n mean(g n)).
template <class Math>
struct Backward : RowOperator {
  using V = typename Math::Value;
  static constexpr int INPUTS = 2;       // dy, x
  static constexpr int COLUMNS = 1;      // weight
  static constexpr int GIVEN = 2;        // mean, rstd
  static constexpr int COLUMN_SUMS = 2;  // dweight, dbias
  static constexpr bool READS_COLUMNS = true;
  static constexpr bool SUMS_COLUMNS_ALONE = true;

  explicit Backward(const KernelCall& call)
      : inverse_width(1 / static_cast<float>(call.inputs[0].sizes[1])) {}

  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    const V mean = row.given(0);
    const V rstd = row.given(1);
    V total = 0;
    V dot = 0;
    row.each(
        [&](const auto& at) {
          const V g = at.in(0) * at.column(0);
          total = total + g;
          dot = Math::fma(g, at.in(1) - mean, dot);
        },
        total, dot);
    const auto sums = row.sum(total, dot);
    const V offset = sums.first * -inverse_width;
    const V slope = sums.second * rstd * -inverse_width;
    row.write([&](auto& at) {
      const V dy = at.in(0);
      const V normalized = (at.in(1) - mean) * rstd;
      at.put(0, Math::fma(normalized, slope, Math::fma(dy, at.column(0), offset)) * rstd);
      at.add(0, dy * normalized);
      at.add(1, dy);
    });
  }

  float inverse_width;
};

}  // namespace flbench::layer_norm

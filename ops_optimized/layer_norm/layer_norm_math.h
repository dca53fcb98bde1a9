// SPDX-License-Identifier: Apache-2.0
// layer_norm's mathematics for the CPU and GPU row skeletons.
#pragma once

#include <cmath>

#include "ops_optimized/common/row_operator.h"

namespace flbench::layer_norm {

/// The mean of squares less the squared mean gives the variance from one reduction, but cancels
/// where the mean is large. Only such a row, which is already on chip, takes a second pass.
template <class Math>
struct Forward : RowOperator {
  using V = typename Math::Value;
  static constexpr int COLUMNS = 2;  // weight, bias
  static constexpr int SAVED = 2;    // mean, rstd
  static constexpr bool READS_COLUMNS = true;

  explicit Forward(const KernelCall& call)
      : eps(static_cast<float>(call.scalars[0].real)),
        width(static_cast<float>(call.inputs[0].sizes[1])),
        share(1 / width) {}

  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    V total = 0;
    V squares = 0;
    row.each(
        [&](const auto& at) {
          total = total + at.in(0);
          squares = Math::fma(at.in(0), at.in(0), squares);
        },
        total, squares);
    const auto sums = row.sum(total, squares);
    // One step of refinement makes the product a quotient, so that a constant row is its own mean.
    const V rough = sums.first * share;
    const V mean = Math::fma(Math::fma(rough, -width, sums.first), share, rough);
    V variance = sums.second * share - mean * mean;
    const bool is_sound =
        4 * Math::first(mean * mean) <= Math::first(variance) && Math::first(variance) < INFINITY;
    if (row.any(!is_sound)) {
      squares = 0;
      row.each(
          [&](const auto& at) {
            const V centred = at.real(at.in(0) - mean);
            squares = Math::fma(centred, centred, squares);
          },
          squares);
      const V exact = row.sum(squares) * share;
      if (!is_sound) variance = exact;
    }
    const V rstd = Math::rsqrt(variance + eps);
    row.write([&](auto& at) {
      at.put(0, Math::fma((at.in(0) - mean) * rstd, at.column(0), at.column(1)));
    });
    row.save(0, mean);
    row.save(1, rstd);
  }

  float eps, width, share;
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

  explicit Backward(const KernelCall& call)
      : share(1 / static_cast<float>(call.inputs[0].sizes[1])) {}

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
    const V offset = sums.first * -share;
    const V slope = sums.second * rstd * -share;
    row.write([&](auto& at) {
      const V dy = at.in(0);
      const V normalized = (at.in(1) - mean) * rstd;
      at.put(0, Math::fma(normalized, slope, Math::fma(dy, at.column(0), offset)) * rstd);
      at.add(0, dy * normalized);
      at.add(1, dy);
    });
  }

  float share;
};

}  // namespace flbench::layer_norm

// SPDX-License-Identifier: Apache-2.0
// The mathematics of softmax and log_softmax that the CPU and GPU row skeletons share.
#pragma once

#include <cmath>

#include "ops_optimized/common/row_operator.h"

namespace flbench::softmax {

struct OfLogits : RowOperator {
  static constexpr bool TAKES_INNER = true;
  static constexpr float PADDING = -INFINITY;
};

struct OfGradient : RowOperator {
  static constexpr bool TAKES_INNER = true;
  static constexpr int INPUTS = 2;  // dy, y
};

template <class Math>
struct Backward : OfGradient {
  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    typename Math::Value dot = 0;
    row.each([&](const auto& at) { dot = Math::fma(at.in(0), at.in(1), dot); });
    dot = row.sum(dot);
    row.write([&](auto& at) { at.put(0, (at.in(0) - dot) * at.in(1)); });
  }
};

template <class Math>
struct LogForward : OfLogits {
  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    const auto found = row.peak_and_total();
    const auto log_total = Math::log(found.second);
    // Two subtractions: beside a large maximum, the logarithm would lose its digits.
    row.write([&](auto& at) { at.put(0, at.in(0) - found.first - log_total); });
  }
};

template <class Math>
struct LogBackward : OfGradient {
  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    typename Math::Value total = 0;
    row.each([&](const auto& at) { total = total + at.in(0); }, total);
    total = row.sum(total);
    row.write([&](auto& at) { at.put(0, at.in(0) - Math::exp(at.in(1)) * total); });
  }
};

}  // namespace flbench::softmax

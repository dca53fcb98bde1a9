// SPDX-License-Identifier: Apache-2.0
// scale's mathematics for the CPU and GPU row skeletons.
#pragma once

#include "ops_optimized/common/row_operator.h"

namespace flbench::linear_cross_entropy {

template <class Math>
struct Scale : RowOperator {
  static constexpr int GIVEN = 1;
  static constexpr bool REDUCES = false;

  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    const typename Math::Value factor = row.given(0);
    row.write([&](auto& at) { at.put(0, at.in(0) * factor); });
  }
};

}  // namespace flbench::linear_cross_entropy

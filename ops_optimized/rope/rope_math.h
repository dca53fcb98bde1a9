// SPDX-License-Identifier: Apache-2.0
// The rotation of one pair of channels, for the CPU and GPU kernels.
#pragma once

#include "ops_optimized/common/row_operator.h"

namespace flbench::rope {

/// The backward applies the transposed matrix. Each half has its own table entries, which need not
/// be equal.
template <class Math, bool BACKWARD, class V = typename Math::Value>
FLBENCH_INLINE Pair<V> rotate(const Pair<V>& x, const Pair<V>& cos, const Pair<V>& sin) {
  if constexpr (BACKWARD) {
    return {x.first * cos.first + x.second * sin.second,
            x.second * cos.second - x.first * sin.first};
  } else {
    return {x.first * cos.first - x.second * sin.first,
            x.second * cos.second + x.first * sin.second};
  }
}

}  // namespace flbench::rope

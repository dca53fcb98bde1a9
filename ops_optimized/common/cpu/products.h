// SPDX-License-Identifier: Apache-2.0
// What the CPU kernels that are bound by multiply-adds share.
#pragma once

#include "ops_optimized/common/cpu/floats.h"

namespace flbench::cpu {
inline namespace CPU_CAPABILITY {

/// Fewer multiply-adds than this are done sooner than another thread is woken for them.
constexpr int64_t PRODUCTS_WORTH_A_THREAD = 1 << 17;

/// Of all the lanes.
FLBENCH_INLINE float sum_of(const Floats& values) {
  return reduce_lanes(values, std::plus<>());
}

}  // namespace CPU_CAPABILITY
}  // namespace flbench::cpu

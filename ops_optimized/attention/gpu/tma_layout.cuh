// SPDX-License-Identifier: Apache-2.0
// A 16-bit tensor of rank 4 as TMA sees it.
#pragma once

#include "ops_optimized/common/gpu/hopper/ragged_tma.cuh"
#include "ops_spec/attention/kernel_operands.h"

namespace flbench::attention {

inline gpu::hopper::Layout layout_of(const Rows& t) {
  return {t.data, 2, t.width, t.rows, t.heads, t.row_stride, t.head_stride};
}

inline bool suits_tma(const Rows& t, int batches) {
  return t.channel_stride == 1 && layout_of(t).suits_tma() &&
         gpu::hopper::Layout{t.data, 2, t.width, 1, batches, 0, t.batch_stride}.suits_tma();
}

}  // namespace flbench::attention

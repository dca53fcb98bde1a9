// SPDX-License-Identifier: Apache-2.0
// Which calls PyTorch's own grouped GEMM takes in one kernel.
#pragma once

#include "backends/device/backing_device.h"
#include "ops_spec/common/decomposition.h"

namespace flbench::spec {

/// Its backward also needs a gradient that is laid out as `x` is.
inline bool suits_stock_grouped_mm(const at::Tensor& x, const at::Tensor& weights,
                                   const at::Tensor& ends) {
  constexpr int64_t MAX_GROUPS = 1023;
  return x.is_cuda() && x.scalar_type() == at::kBFloat16 && ends.is_cuda() && !is_wrapped(x) &&
         !is_wrapped(weights) && x.numel() > 0 && weights.numel() > 0 &&
         weights.size(0) <= MAX_GROUPS && x.size(1) % 8 == 0 && weights.size(2) % 8 == 0 &&
         x.is_contiguous() && (weights.is_contiguous() || weights.mT().is_contiguous()) &&
         x.storage_offset() % 8 == 0 && weights.storage_offset() % 8 == 0 &&
         (device::device_info(x.device()).capabilities & HAS_TMA_SUPPORT) != 0;
}

}  // namespace flbench::spec

// SPDX-License-Identifier: Apache-2.0
// Which calls PyTorch's own grouped GEMM takes in one kernel.
#pragma once

#include <ATen/core/grad_mode.h>

#include "backends/device/backing_device.h"
#include "ops_spec/common/decomposition.h"

namespace flbench::spec {

/// Its own backward rejects some gradients' layouts, so a call that autograd records is left out.
inline bool suits_stock_grouped_mm(const at::Tensor& x, const at::Tensor& weights,
                                   const at::Tensor& ends) {
  constexpr int64_t MAX_GROUPS = 1023;
  if (at::GradMode::is_enabled() && (x.requires_grad() || weights.requires_grad())) return false;
  return x.is_cuda() && x.scalar_type() == at::kBFloat16 && ends.is_cuda() &&
         ends.is_contiguous() && !is_wrapped(x) && !is_wrapped(weights) && x.numel() > 0 &&
         weights.numel() > 0 && weights.size(0) <= MAX_GROUPS && x.size(1) % 8 == 0 &&
         weights.size(2) % 8 == 0 && x.is_contiguous() &&
         (weights.is_contiguous() || weights.mT().is_contiguous()) && x.storage_offset() % 8 == 0 &&
         weights.storage_offset() % 8 == 0 &&
         (device::device_info(x.device()).capabilities & HAS_TMA_SUPPORT) != 0;
}

}  // namespace flbench::spec

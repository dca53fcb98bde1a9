// SPDX-License-Identifier: Apache-2.0
// On a GPU the host does not read a grouped call's ends, so a kernel checks them.
#pragma once

#include <cstdio>

#include "flbench/gpu_kernel.cuh"
#include "ops_spec/quantized/fp8_operands.h"

namespace flbench::quantized {

/// Ends the process's use of the GPU, as PyTorch's assertions do.
__device__ inline void check_end(const BlockwiseGemm& p, int group) {
  if (p.ends[group] >= (group == 0 ? 0 : p.ends[group - 1]) && p.ends[group] <= p.m) return;
  printf(
      "flbench: blockwise_scaled_mm: offs holds %d, which is out of order or range; give a list "
      "that rises from 0 to at most %d\n",
      p.ends[group], p.m);
  __trap();
}

}  // namespace flbench::quantized

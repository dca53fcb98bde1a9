// SPDX-License-Identifier: Apache-2.0
// How a GPU kernel stops at an expert id that is out of range.
#pragma once

#include <cstdio>

#include "flbench/gpu_kernel.cuh"

namespace flbench::experts {

/// Ends the process's use of the GPU, as PyTorch's assertion does.
__device__ inline int checked_id(int64_t id, int64_t experts) {
  if (id >= 0 && id <= experts) return static_cast<int>(id);
  printf("flbench: moe: expert id %lld is out of range; give 0 to %d, or %d for none\n",
         static_cast<long long>(id), static_cast<int>(experts - 1), static_cast<int>(experts));
  __trap();
  return 0;
}

}  // namespace flbench::experts

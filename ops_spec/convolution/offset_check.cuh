// SPDX-License-Identifier: Apache-2.0
// On a GPU the host does not read a packed convolution's offsets, so a kernel checks them.
#pragma once

#include <cstdio>

#include "flbench/gpu_kernel.cuh"
#include "ops_spec/convolution/kernel_operands.h"

namespace flbench::convolution {

/// Ends the process's use of the GPU, as PyTorch's assertions do.
template <class T>
__device__ void check_offsets(const Convolution<T>& c, int64_t sequence) {
  if (c.has_right_offsets(sequence)) return;
  printf(
      "flbench: causal_conv1d: cu_seqlens is out of order or range; it must rise from 0 to %lld\n",
      static_cast<long long>(c.rows));
  __trap();
}

}  // namespace flbench::convolution

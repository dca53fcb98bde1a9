// SPDX-License-Identifier: Apache-2.0
// On a GPU the host does not read a packed call's offsets. A small kernel checks them, and if they
// are wrong it ends the process's use of the GPU, as PyTorch's assertions do. It also clears the
// rows that follow the last sequence.
#pragma once

#include <cstdio>

#include "flbench/gpu_kernel.cuh"
#include "ops_spec/linear_attention/kernel_operands.h"

namespace flbench::linear_attention {
namespace {

/// The outputs that have a row for each token.
struct TokenRows {
  uint16_t* data[BONUS] = {};
  int64_t halfwords[BONUS] = {};
};

__global__ void close_packing(const Packing packing, const TokenRows rows) {
  const int64_t first = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = first; i <= packing.sequences; i += threads) {
    const int64_t offset = packing.offsets[i];
    if (i == 0 ? offset == 0 : offset >= packing.offsets[i - 1] && offset <= packing.tokens)
      continue;
    printf(
        "flbench: cu_seqlens holds %lld, which is out of order or range; give a list that rises "
        "from 0 to at most %d\n",
        static_cast<long long>(offset), packing.tokens);
    __trap();
  }
  const int64_t end = packing.within(packing.offsets[packing.sequences], 0);
#pragma unroll
  for (int i = 0; i < BONUS; ++i) {
    const int64_t size = rows.halfwords[i];
    for (int64_t at = end * size + first; at < packing.tokens * size; at += threads)
      rows.data[i][at] = 0;
  }
}

/// Follows a kernel that ran. The first `count` outputs have rows of tokens.
inline KernelResult closed(const KernelCall& call, const Packing& packing, int count,
                           KernelResult result) {
  if (result.code != KernelResult::Ran || packing.offsets == nullptr) return result;
  TokenRows rows;
  for (int i = 0; i < count; ++i) {
    const TensorView& output = call.outputs[i];
    if (output.data == nullptr) continue;
    rows.data[i] = output.as<uint16_t>();
    rows.halfwords[i] = output.numel() / packing.tokens * (output.dtype == DType::F32 ? 2 : 1);
  }
  return gpu::launch(call, result.text, close_packing, call.device->processors, 256, packing, rows);
}

inline KernelResult closed(const KernelCall& call, const Recurrence& p, KernelResult result) {
  return closed(call, p.packing, p.has(DOUT) ? int{BONUS} : int{FINAL_STATE}, result);
}

}  // namespace
}  // namespace flbench::linear_attention

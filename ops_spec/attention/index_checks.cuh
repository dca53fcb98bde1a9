// SPDX-License-Identifier: Apache-2.0
// On a GPU the host does not read offsets, lengths or page tables. A small kernel checks them, and
// if they are wrong it ends the process's use of the GPU, as PyTorch's assertions do.
#pragma once

#include <cstdio>

#include "flbench/gpu_kernel.cuh"
#include "ops_spec/attention/paged_operands.h"

namespace flbench::attention {
namespace {

constexpr int CHECKING_THREADS = 256;

/// The first block takes the queries', and the second the keys'.
[[maybe_unused]] __global__ void check_offsets(const Attention p) {
  const int32_t* offsets = blockIdx.x == 0 ? p.q_offsets : p.k_offsets;
  const int rows = blockIdx.x == 0 ? p.q.rows : p.k.rows;
  const int most = blockIdx.x == 0 ? p.most_queries : p.most_keys;
  for (int i = threadIdx.x; i < p.sequences; i += blockDim.x) {
    const int64_t length = offsets[i] - int64_t{i == 0 ? 0 : offsets[i - 1]};
    if (length >= 0 && length <= (i == 0 ? 0 : most) && offsets[i] <= rows) continue;
    printf(
        "flbench: varlen_attention: offset %d is out of order or range; give a list that rises "
        "from 0 to at most %d, in steps of at most %d\n",
        offsets[i], rows, most);
    __trap();
  }
}

__device__ inline void refuse_length(int length, int most) {
  printf("flbench: paged_decode_attention: length %d is out of range; give 0 to %d\n", length,
         most);
  __trap();
}

__device__ inline void refuse_page(int page, int pages) {
  printf("flbench: paged_decode_attention: page %d is out of range; give 0 to %d\n", page,
         pages - 1);
  __trap();
}

/// The caller is number `thread` of the `threads` that share it.
__device__ inline void check_sequence(const Paged& p, int batch, int thread, int threads) {
  if (thread == 0 && p.lengths[batch] != p.length(batch))
    refuse_length(p.lengths[batch], p.most_keys());
  const int end = tiles_in(p.length(batch), p.k.rows);
  for (int i = p.first_key(batch) / p.k.rows + thread; i < end; i += threads) {
    const int page = p.table[int64_t{batch} * p.most_pages + i];
    if (page < 0 || page >= p.pages) refuse_page(page, p.pages);
  }
}

/// A block for each sequence.
[[maybe_unused]] __global__ void check_pages(const Paged p) {
  check_sequence(p, blockIdx.x, threadIdx.x, blockDim.x);
}

/// Follows a kernel that ran with the check of its indices.
[[maybe_unused]] inline KernelResult checked(const KernelCall& call, const Attention& p,
                                             KernelResult result) {
  if (result.code != KernelResult::Ran || !p.is_packed()) return result;
  return gpu::launch(call, result.text, check_offsets, 2, CHECKING_THREADS, p);
}

[[maybe_unused]] inline KernelResult checked(const KernelCall& call, const Paged& p,
                                             KernelResult result) {
  if (result.code != KernelResult::Ran) return result;
  return gpu::launch(call, result.text, check_pages, p.batches, CHECKING_THREADS, p);
}

}  // namespace
}  // namespace flbench::attention

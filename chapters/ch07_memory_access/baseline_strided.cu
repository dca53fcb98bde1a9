// SPDX-License-Identifier: Apache-2.0
// Uncoalesced accesses. Memory moves in sectors of 32 bytes, and threads that are a row apart each
// use 4 bytes of one: in the copy's reads and writes, and in the transpose's writes.
#include "chapters/ch07_memory_access/matrices.h"
#include "chapters/common/cpp/runtime.cuh"

namespace flbench::chapters::memory_access {
namespace {

constexpr int ACROSS = 32, DOWN = 8;

/// threadIdx.x runs down the rows: the slip that swaps two indices.
__global__ void copy_down_columns(Matrices m) {
  const int64_t tiles = ceil_div(m.rows, ACROSS);
  const int64_t row = blockIdx.x % tiles * ACROSS + threadIdx.x;
  const int64_t column = blockIdx.x / tiles * DOWN + threadIdx.y;
  if (row < m.rows && column < m.columns)
    m.to[row * m.columns + column] = m.from[row * m.columns + column];
}

__global__ void transpose_each(Matrices m) {
  const int64_t tiles = ceil_div(m.columns, ACROSS);
  const int64_t column = blockIdx.x % tiles * ACROSS + threadIdx.x;
  const int64_t row = blockIdx.x / tiles * DOWN + threadIdx.y;
  if (row < m.rows && column < m.columns)
    m.to[column * m.rows + row] = m.from[row * m.columns + column];
}

KernelResult copy(const KernelCall& call) {
  const Matrices m(call);
  return gpu::launch(call, "down_columns", copy_down_columns,
                     ceil_div(m.rows, ACROSS) * ceil_div(m.columns, DOWN), {ACROSS, DOWN}, m);
}

KernelResult transpose(const KernelCall& call) {
  const Matrices m(call);
  return gpu::launch(call, "naive", transpose_each,
                     ceil_div(m.columns, ACROSS) * ceil_div(m.rows, DOWN), {ACROSS, DOWN}, m);
}

const bool IS_ADDED = add_kernel<copy>({"copy", "cuda", "baseline"}) &&
                      add_kernel<transpose>({"transpose", "cuda", "baseline"});

}  // namespace
}  // namespace flbench::chapters::memory_access

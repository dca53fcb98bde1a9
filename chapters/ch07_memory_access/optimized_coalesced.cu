// SPDX-License-Identifier: Apache-2.0
// Both are bound by memory bandwidth once accesses are coalesced, so that every sector is used
// whole.
//
// The copy has neighbouring threads take neighbouring 16 bytes. The transpose goes through a
// shared-memory tile, so that its reads and its writes both run along rows.
#include "chapters/ch07_memory_access/matrices.h"
#include "chapters/common/cpp/runtime.cuh"

namespace flbench::chapters::memory_access {
namespace {

constexpr int THREADS = 256;
constexpr int TILE = 64;
constexpr int TILE_ROWS_AT_ONCE = THREADS / TILE;

__global__ void copy_by_fours(Matrices m) {
  const int64_t count = m.rows * m.columns;
  const int64_t first = 4 * (int64_t{blockIdx.x} * THREADS + threadIdx.x);
  if (first + 4 <= count) {
    *reinterpret_cast<float4*>(m.to + first) = *reinterpret_cast<const float4*>(m.from + first);
  } else {
    for (int64_t i = first; i < count; ++i) m.to[i] = m.from[i];
  }
}

__global__ void transpose_tiles(Matrices m) {
  __shared__ float tile[TILE][TILE + 1];  // padded, as in chapter 6
  // Neighbouring blocks write neighbouring tiles: memory minds scattered writes more than reads.
  const unsigned tiles = ceil_div(m.rows, TILE);
  const int64_t column = int64_t{blockIdx.x / tiles} * TILE,
                row = int64_t{blockIdx.x % tiles} * TILE;
  const int x = threadIdx.x;
  float held[TILE / TILE_ROWS_AT_ONCE];  // so that all of a thread's loads are in flight at once
#pragma unroll
  for (int i = 0; i < TILE; i += TILE_ROWS_AT_ONCE) {
    const int64_t y = row + i + threadIdx.y;
    held[i / TILE_ROWS_AT_ONCE] =
        y < m.rows && column + x < m.columns ? m.from[y * m.columns + column + x] : 0;
  }
#pragma unroll
  for (int i = 0; i < TILE; i += TILE_ROWS_AT_ONCE)
    tile[i + threadIdx.y][x] = held[i / TILE_ROWS_AT_ONCE];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < TILE; i += TILE_ROWS_AT_ONCE) {
    const int y = i + threadIdx.y;
    if (column + y < m.columns && row + x < m.rows)
      m.to[(column + y) * m.rows + row + x] = tile[x][y];
  }
}

KernelResult copy(const KernelCall& call) {
  const Matrices m(call);
  return gpu::launch(call, "coalesced_float4", copy_by_fours,
                     ceil_div(m.rows * m.columns, 4 * THREADS), THREADS, m);
}

KernelResult transpose(const KernelCall& call) {
  const Matrices m(call);
  return gpu::launch(call, "tiled", transpose_tiles,
                     ceil_div(m.rows, TILE) * ceil_div(m.columns, TILE), {TILE, TILE_ROWS_AT_ONCE},
                     m);
}

const bool IS_ADDED = add_kernel<copy>({"copy", "cuda", "optimized"}) &&
                      add_kernel<transpose>({"transpose", "cuda", "optimized"});

}  // namespace
}  // namespace flbench::chapters::memory_access

// SPDX-License-Identifier: Apache-2.0
// The copy runs along the rows, with the library's vector code. The transpose passes each tile
// through a buffer that stays in L1, so that it reads whole lines and writes whole lines.
#include <algorithm>

#include "chapters/ch07_memory_access/matrices.h"

namespace flbench::chapters::memory_access {
namespace {

constexpr int64_t TILE = 64;

KernelResult copy(const KernelCall& call) {
  const Matrices m(call);
#pragma omp parallel for
  for (int64_t row = 0; row < m.rows; ++row) {
    std::copy_n(m.from + row * m.columns, m.columns, m.to + row * m.columns);
  }
  return ran("along_rows");
}

void transpose_tile(const Matrices& m, int64_t row, int64_t column) {
  const int64_t height = std::min(TILE, m.rows - row), width = std::min(TILE, m.columns - column);
  float tile[TILE][TILE];
  for (int64_t y = 0; y < height; ++y)
    std::copy_n(m.from + (row + y) * m.columns + column, width, tile[y]);
  for (int64_t x = 0; x < width; ++x) {
    for (int64_t y = 0; y < height; ++y) m.to[(column + x) * m.rows + row + y] = tile[y][x];
  }
}

KernelResult transpose(const KernelCall& call) {
  const Matrices m(call);
#pragma omp parallel for
  for (int64_t row = 0; row < m.rows; row += TILE) {
    for (int64_t column = 0; column < m.columns; column += TILE) transpose_tile(m, row, column);
  }
  return ran("tiled");
}

const bool IS_ADDED = add_kernel<copy>({"copy", "cpu", "optimized"}) &&
                      add_kernel<transpose>({"transpose", "cpu", "optimized"});

}  // namespace
}  // namespace flbench::chapters::memory_access

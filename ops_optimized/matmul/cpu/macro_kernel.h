// SPDX-License-Identifier: Apache-2.0
// The macro-kernel and micro-kernel, which compute one output tile. For each slice of K, the packed
// panels of b stay in L2, and stream past MR packed rows of a that stay in L1.
#pragma once

#include <memory>

#include "ops_optimized/matmul/cpu/packing.h"
#include "ops_optimized/matmul/tile_scheduler.h"

namespace flbench::matmul {
inline namespace CPU_CAPABILITY {

constexpr int MAX_TILE = 512;
constexpr int ACC_PITCH = MAX_TILE + PADDING;

struct alignas(cpu::CACHE_LINE) Scratch {
  /// Each thread keeps its own, since fresh pages would cost more than a small GEMM.
  static Scratch& own() {
    thread_local const auto scratch = std::make_unique<Scratch>();
    return *scratch;
  }

  float acc[(MAX_TILE + MR) * ACC_PITCH];
  float panels[MAX_TILE / NR * PANEL_PITCH];
  float lines[NR * LINE_PITCH];
};

/// One tile's part of a GEMM, and where it accumulates.
struct Block {
  Factor a, b;
  Tile tile;
  int rows, columns;
  int64_t k;
  float* acc;
};

inline void micro_kernel(const float* a, const float* b, int depth, float* c, bool accumulate) {
  constexpr int AHEAD = 16 * NR;
  Vec acc[MR][2];
#pragma GCC unroll 24
  for (int i = 0; i < 2 * MR; ++i) {
    acc[i / 2][i % 2] = Vec(0);
    __builtin_prefetch(c + i / 2 * ACC_PITCH + i % 2 * Vec::size(), 1);
  }
#pragma GCC unroll 2
  for (int k = 0; k < depth; ++k, b += NR) {
    const Vec left = Vec::loadu(b);
    const Vec right = Vec::loadu(b + Vec::size());
    for (int i = 0; i < NR; i += PADDING) __builtin_prefetch(b + AHEAD + i);
#pragma GCC unroll 12
    for (int r = 0; r < MR; ++r) {
      const Vec value(a[r * LINE_PITCH + k]);
      acc[r][0] = at::vec::fmadd(value, left, acc[r][0]);
      acc[r][1] = at::vec::fmadd(value, right, acc[r][1]);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < 2 * MR; ++i) {
    float* place = c + i / 2 * ACC_PITCH + i % 2 * Vec::size();
    (accumulate ? acc[i / 2][i % 2] + Vec::loadu(place) : acc[i / 2][i % 2]).store(place);
  }
}

template <class In>
[[gnu::flatten]] void macro_kernel(const Block& block, Scratch& scratch) {
  const Tile& tile = block.tile;
  // The loop runs once even if K is 0, to clear the accumulators.
  for (int64_t k = 0; k == 0 || k < block.k; k += KC) {
    const int depth = static_cast<int>(std::min<int64_t>(KC, block.k - k));
    pack_panels(block.b, block.b.at<In>(tile.group, tile.column, k), block.columns, depth,
                scratch.lines, scratch.panels);
    for (int row = 0; row < block.rows; row += MR) {
      pack_lines(block.a, block.a.at<In>(tile.batch, tile.row + row, k),
                 std::min(MR, block.rows - row), MR, depth, scratch.lines);
      for (int i = 0; i * NR < block.columns; ++i) {
        // Each panel prefetches a part of a's next rows.
        for (int r = 0; r < MR && i * PADDING < depth; ++r)
          __builtin_prefetch(block.a.at<In>(tile.batch, tile.row + row + MR + r, k + i * PADDING),
                             0, 2);
        micro_kernel(scratch.lines, scratch.panels + i * PANEL_PITCH, depth,
                     block.acc + row * ACC_PITCH + i * NR, k > 0);
      }
    }
  }
}

}  // namespace CPU_CAPABILITY
}  // namespace flbench::matmul

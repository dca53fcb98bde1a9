// SPDX-License-Identifier: Apache-2.0
// The tile scheduler, which maps a linear index to an output tile of a plain, batched or grouped
// GEMM.
#pragma once

#include "ops_optimized/common/gpu/tile/raster.h"
#include "ops_spec/matmul/kernel_operands.h"

namespace flbench::matmul {

struct Tile {
  int batch;  ///< Indexes a, the addend and the output.
  int group;  ///< Indexes b.
  int row, column;
  int row_end;  ///< The end of its batch's or group's rows.
};

class TileScheduler {
 public:
  /// A gated tile takes half its `columns` from b and the same ones from up.
  FLBENCH_HOST_DEVICE TileScheduler(const Product& p, int rows, int columns)
      : rows_(rows),
        columns_(p.is_gated() ? columns / 2 : columns),
        n_tiles_(tiles_in(static_cast<int>(p.n), columns_)) {}

  /// The number of tiles. For a grouped GEMM it is an upper bound.
  int64_t count(const Product& p) const {
    const int64_t m_tiles = tiles_in(static_cast<int>(p.m), rows_);
    return (p.ends != nullptr ? m_tiles + p.groups - 1 : m_tiles * p.batches) * n_tiles_;
  }

  /// Returns false past the last tile. `index` must not decrease from call to call.
  FLBENCH_HOST_DEVICE bool find(const Product& p, int index, Tile& tile) {
    if (p.ends == nullptr) {
      const int each = tiles_of(static_cast<int>(p.m));
      const int batch = index / each;
      tile = rasterize(index - batch * each, batch, batch, 0, static_cast<int>(p.m));
      return batch < p.batches;
    }
    for (; cursor.group < p.groups; ++cursor.group) {
      // Whatever the ends hold, no tile leaves the output.
      const int given = p.ends[cursor.group];
      const int begin = cursor.begin;
      const int end = given < begin ? begin : given > p.m ? static_cast<int>(p.m) : given;
      const int own = tiles_of(end - begin);
      if (index < cursor.passed + own) {
        tile = rasterize(index - cursor.passed, 0, cursor.group, begin, end);
        return true;
      }
      cursor.passed += own;
      cursor.begin = end;
    }
    return false;
  }

  FLBENCH_HOST_DEVICE int tiles_of(int rows) const { return tiles_in(rows, rows_) * n_tiles_; }

  /// The first group that find() has not passed, its first row, and the tiles before it.
  struct Cursor {
    int group = 0, begin = 0, passed = 0;
  } cursor;

 private:
  FLBENCH_HOST_DEVICE static int tiles_in(int count, int size) { return (count + size - 1) / size; }

  FLBENCH_HOST_DEVICE Tile rasterize(int index, int batch, int group, int begin, int end) const {
    const auto [down, across] =
        gpu::tile::Raster<int>(tiles_in(end - begin, rows_), n_tiles_, rows_, columns_)
            .locate(index);
    return {batch, group, begin + down * rows_, across * columns_, end};
  }

  int rows_, columns_, n_tiles_;
};

/// Why positions and tiles cannot be counted in 32 bits, or null.
inline const char* index_overflow_reason(const Product& p) {
  constexpr int64_t LIMIT = int64_t{1} << 30;
  constexpr int SMALLEST_TILE = 64;
  const bool fits = p.m < LIMIT && p.n < LIMIT && p.k < LIMIT && p.groups < LIMIT &&
                    TileScheduler(p, SMALLEST_TILE, SMALLEST_TILE).count(p) < LIMIT;
  return fits ? nullptr : "a size, or the number of tiles, is 2^30 or more";
}

}  // namespace flbench::matmul

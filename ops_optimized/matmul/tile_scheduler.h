// SPDX-License-Identifier: Apache-2.0
// The tile scheduler, which maps a linear index to an output tile of a plain, batched or grouped
// GEMM. Rasterization is swizzled: tiles are numbered column by column within bands of RASTER_ROWS,
// so that those which run together share their rows of a and their columns of b in the cache.
#pragma once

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
      const int each = tiles_in(static_cast<int>(p.m), rows_) * n_tiles_;
      const int batch = index / each;
      tile = rasterize(index - batch * each, batch, batch, 0, static_cast<int>(p.m));
      return batch < p.batches;
    }
    for (; group_ < p.groups; ++group_) {
      // Whatever the ends hold, no tile leaves the output.
      const int given = p.ends[group_];
      const int end = given < begin_ ? begin_ : given > p.m ? static_cast<int>(p.m) : given;
      const int own = tiles_in(end - begin_, rows_) * n_tiles_;
      if (index < passed_ + own) {
        tile = rasterize(index - passed_, 0, group_, begin_, end);
        return true;
      }
      passed_ += own;
      begin_ = end;
    }
    return false;
  }

 private:
  static constexpr int RASTER_ROWS = 2048;

  FLBENCH_HOST_DEVICE static int tiles_in(int count, int size) { return (count + size - 1) / size; }

  FLBENCH_HOST_DEVICE Tile rasterize(int index, int batch, int group, int begin, int end) const {
    const int most = RASTER_ROWS / rows_;
    const int first = index / n_tiles_ / most * most;
    const int left = tiles_in(end - begin, rows_) - first;
    const int height = left < most ? left : most;
    const int within = index - first * n_tiles_;
    return {batch, group, begin + (first + within % height) * rows_, within / height * columns_,
            end};
  }

  int rows_, columns_, n_tiles_;
  int group_ = 0, begin_ = 0, passed_ = 0;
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

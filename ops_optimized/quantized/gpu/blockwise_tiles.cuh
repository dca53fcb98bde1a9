// SPDX-License-Identifier: Apache-2.0
// The tile scheduler of the block-scaled GEMM. Every warp runs it for itself.
#pragma once

#include "ops_optimized/common/gpu/tile/split_k.cuh"
#include "ops_optimized/common/gpu/tile/stream_k.h"
#include "ops_spec/quantized/ends_check.cuh"

namespace flbench::quantized {

constexpr int GEMM_ROWS = 2 * gpu::tile::WARPGROUP_ROWS;

struct Tile {
  int group;  ///< The count of groups, for the rows after the last.
  int row, column;
  int end;  ///< Of the group's rows. In a pair's second block, it may come before `row`.
  gpu::tile::Piece piece;
};

/// A cluster is one block, a `pair` of them with one tile above the other, or a tile's split-K.
struct TileGrid {
  __host__ __device__ int rows() const { return pair * GEMM_ROWS; }

  int width, pair;
  gpu::tile::SplitK split;
  gpu::tile::StreamK schedule;  ///< Its workers are the clusters.
  int tiles;                    ///< In a grouped GEMM, the most that there can be.
  gpu::tile::Raster<gpu::tile::Divisor> raster;
  gpu::tile::Divisor across;
};

/// Finds which group a row of tiles is in, 32 groups at a time. The rows must not go back.
class GroupSearch {
 public:
  __device__ bool find(const BlockwiseGemm& p, int rows, int down, Tile& tile) {
    for (; first_ <= p.groups; first_ += 32) {
      const int group = first_ + gpu::tile::lane();
      const auto end_of = [&](int g) {
        return g < 0 ? 0 : g < p.groups ? min(max(p.ends[g], 0), p.m) : p.m;
      };
      const int begin = end_of(group - 1), end = end_of(group);
      const int own = (max(end - begin, 0) + rows - 1) / rows;
      int through = own;
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) {
        const int earlier = __shfl_up_sync(~0U, through, distance);
        if (gpu::tile::lane() >= distance) through += earlier;
      }
      through += passed_;
      const int found = __popc(__ballot_sync(~0U, through <= down));
      if (found < 32) {
        tile.group = first_ + found;
        tile.row = __shfl_sync(~0U, begin + (down - through + own) * rows, found);
        tile.end = __shfl_sync(~0U, end, found);
        return true;
      }
      passed_ = __shfl_sync(~0U, through, 31);
    }
    return false;
  }

 private:
  int first_ = 0;   ///< The first of the 32 groups.
  int passed_ = 0;  ///< The rows of tiles in the groups before it.
};

template <class Body>
__device__ __forceinline__ void each_tile(const BlockwiseGemm& p, const TileGrid& grid, Body body) {
  GroupSearch search;
  grid.schedule.each_piece(gpu::tile::cluster_index(), [&](int index, gpu::tile::Piece piece) {
    if (index >= grid.tiles) return false;
    Tile tile;
    if (p.ends == nullptr) {
      const auto [down, across] = grid.raster.locate(index);
      tile = {0, down * grid.rows(), across * grid.width, p.m, {}};
    } else {
      const int down = index / grid.across;
      if (!search.find(p, grid.rows(), down, tile)) return false;
      tile.column = (index - down * grid.across) * grid.width;
    }
    tile.row += (blockIdx.x & (grid.pair - 1)) * GEMM_ROWS;
    tile.piece = grid.split.part_of(piece);
    body(tile);
    return true;
  });
}

}  // namespace flbench::quantized

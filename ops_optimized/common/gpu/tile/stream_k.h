// SPDX-License-Identifier: Apache-2.0
// The stream-K schedule of a persistent kernel. A last wave that would leave SMs idle is instead
// cut along K, into an equal run of k-tiles for every worker.
//
// The worker that has a tile's last k-tiles *owns* it: it adds the others' partial sums and runs
// the epilogue. A worker goes through its run backwards, so it first does the part that another
// will wait for, and an owner waits only for workers with lower indices. That cannot deadlock, even
// if some workers are not yet resident. It also leaves all workers at one of a few values of k at
// any time, so that they still share operands in L2.
#pragma once

#include "ops_optimized/common/gpu/tile/raster.h"

namespace flbench::gpu::tile {

/// The k-tiles from `begin` to `end` of one output tile.
struct Piece {
  int begin, end;
  int peers;  ///< For an owner, how many of the workers just before it have partial sums.
};

class StreamK {
 public:
  /// The longest K, in k-tiles, at which positions still fit 32 bits.
  static constexpr int MAX_STEPS = 1 << 12;

  /// Every tile stays whole.
  static StreamK data_parallel(int steps, int workers) { return {0, steps, workers}; }

  /// The partial wave is cut together with one whole wave, so that a tile has few pieces. There
  /// must be at least one k-tile for each worker.
  static StreamK of(int64_t tiles, int steps, int workers) {
    const int64_t cut = tiles < workers ? tiles : tiles % workers + workers;
    return {static_cast<int>(cut), steps, workers};
  }

  /// Calls `body(index, piece)` for each of a worker's pieces in turn, until it returns false. It
  /// must do so when `index` is past the last tile.
  template <class Body>
  FLBENCH_HOST_DEVICE void each_piece(int worker, Body body) const {
    const int first = cut_tiles > 0 ? boundary(worker) : 0;
    int end = cut_tiles > 0 ? boundary(worker + 1) : 0;
    for (int whole = cut_tiles + worker;;) {
      int index = whole;
      Piece piece{0, steps, 0};
      if (end > first) {
        index = (end - 1) / steps;
        const int origin = index * steps;
        piece = {first > origin ? first - origin : 0, end - origin, 0};
        while (piece.end == steps && boundary(worker - piece.peers) > origin) ++piece.peers;
        end = origin + piece.begin;
      } else {
        whole += workers;
      }
      if (!body(index, piece)) return;
    }
  }

  FLBENCH_HOST_DEVICE int boundary(int worker) const {
    return cut_tiles * steps * worker / workers;
  }

  int cut_tiles;  ///< The first so many tiles are cut.
  Divisor steps;  ///< The k-tiles of one tile.
  Divisor workers;
};

}  // namespace flbench::gpu::tile

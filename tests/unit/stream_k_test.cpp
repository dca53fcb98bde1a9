// SPDX-License-Identifier: Apache-2.0
#include "ops_optimized/common/gpu/tile/stream_k.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

namespace flbench::gpu::tile {
namespace {

struct Done {
  int worker, place;  ///< Who did it, and after how many other pieces.
  Piece piece;
};

/// Each tile's pieces, in order of worker.
std::vector<std::vector<Done>> pieces_of(const StreamK& schedule, int tiles) {
  std::vector<std::vector<Done>> all(tiles);
  for (int worker = 0; worker < schedule.workers; ++worker) {
    int place = 0;
    schedule.each_piece(worker, [&](int index, Piece piece) {
      if (index < tiles) all[index].push_back({worker, place++, piece});
      return index < tiles;
    });
  }
  return all;
}

void check(int tiles, int steps, int workers) {
  SCOPED_TRACE(testing::Message() << tiles << " tiles of " << steps << " for " << workers);
  std::vector<int> loads(workers);
  for (const std::vector<Done>& pieces : pieces_of(StreamK::of(tiles, steps, workers), tiles)) {
    int reached = 0;
    for (const Done& done : pieces) {
      ASSERT_EQ(done.piece.begin, reached);
      reached = done.piece.end;
      loads[done.worker] += done.piece.end - done.piece.begin;
      // What an owner waits for is a worker's first piece, so that worker waits for nothing.
      EXPECT_TRUE(done.piece.end == steps || done.place == 0);
    }
    ASSERT_EQ(reached, steps);
    EXPECT_EQ(pieces.back().piece.peers, static_cast<int>(pieces.size()) - 1);
    EXPECT_EQ(pieces.back().worker - pieces.front().worker, pieces.back().piece.peers);
  }
  EXPECT_LE(std::ranges::max(loads) - std::ranges::min(loads), 1);
}

TEST(StreamK, SharesEveryKTileEvenly) {
  for (const int workers : {1, 7, 66, 132}) {
    for (const int tiles : {1, 5, 65, 131, 132, 133, 263, 1000}) {
      for (const int steps : {1, 2, 13, 152, StreamK::MAX_STEPS})
        check(tiles, steps, std::min(workers, tiles * steps));
    }
  }
}

TEST(StreamK, DataParallelKeepsTilesWhole) {
  const auto all = pieces_of(StreamK::data_parallel(9, 4), 11);
  for (int index = 0; index < 11; ++index) {
    ASSERT_EQ(all[index].size(), 1U);
    EXPECT_EQ(all[index][0].worker, index % 4);
    EXPECT_EQ(all[index][0].piece.end - all[index][0].piece.begin, 9);
  }
}

}  // namespace
}  // namespace flbench::gpu::tile

// SPDX-License-Identifier: Apache-2.0
// The parts of the tile layer that attention stands on, in a persistent kernel that doubles a
// matrix.
#include "ops_optimized/common/gpu/tile/work_queue.cuh"

#include "ops_optimized/common/gpu/tile/warp_store.cuh"
#include "tests/hopper/fixture.cuh"

namespace flbench::gpu::tile {
namespace {

using namespace hopper;

constexpr int COLUMNS = 80, TILES = 37, BLOCKS = 4;
constexpr int ROWS = TILES * WARP_ROWS - 3;

/// A producer warp takes tiles from the counter. The other warp doubles each, and counts it.
__global__ void double_tiles(const __grid_constant__ CUtensorMap source,
                             const __grid_constant__ CUtensorMap target, TileCounter* counter,
                             float* visits) {
#if FLBENCH_GPU_WGMMA
  using Queue = WorkQueue<int, 3>;
  __shared__ __align__(BOX_ALIGNMENT) TmaTile<WARP_ROWS, COLUMNS, 48> tile;
  __shared__ __align__(BOX_ALIGNMENT) WarpStore<2>::Storage staging;
  __shared__ Queue::Storage storage;
  __shared__ Pipeline::Barriers barriers;
  Queue queue(storage, LANES);
  Pipeline loads(&barriers, 1, LANES, 1);
  const auto coord = [](int index) { return TileCoord{Span::batch(0), 0, index * WARP_ROWS}; };
  if (threadIdx.x < LANES) {
    if (blockIdx.x == 0 && lane() == 0) counter->open();
    for (int index = blockIdx.x;; loads.advance()) {
      if (int& work = queue.back(); lane() == 0) work = index;
      queue.push();
      if (index >= TILES) return;
      if (lane() == 0) tile.load(source, coord(index), loads.producer_acquire(sizeof(tile)));
      index = BLOCKS + warp_uniform(lane() == 0 ? counter->take(TILES) : 0);
    }
  }
  WarpStore<2> store(staging);
  for (; queue.front() < TILES; queue.release(queue.pop())) {
    uint32_t pairs[COLUMNS / 4];
    loads.consumer_wait();
    tile.load_a_operand(0, pairs);
    loads.thread_release_and_advance();
    float values[COLUMNS / 2], ones[8];
    for (int i = 0; i < COLUMNS / 2; ++i) values[i] = value_of<__half>(pairs, i);
    for (float& one : ones) one = 1;
    store.store<__half>(target, coord(queue.front()), values, {2, 2});
    store.reduce_add(visits, ones);
  }
  store.drain();
#endif
}

class WorkTiles : public OnHopper {};

TEST_F(WorkTiles, AreEachTakenOnceFromACounterThatWasNeverCleared) {
  std::vector<__half> values(ROWS * COLUMNS);
  for (size_t i = 0; i < values.size(); ++i) values[i] = __half(static_cast<float>(i % 997));
  const OnCard<__half> source(values), target(values);
  const OnCard<uint64_t> counter({0x0123456789abcdef});
  const OnCard<float> visits(std::vector<float>(8 * LANES));
  const auto map = [](const OnCard<__half>& matrix) {
    return batched_tensor_map({matrix.data(), 2, COLUMNS, ROWS, 1, COLUMNS, 0}, 1, 0, WARP_ROWS);
  };
  for (int launch = 1; launch <= 2; ++launch) {
    run(double_tiles, {2 * LANES, 0, BLOCKS}, map(source), map(target),
        reinterpret_cast<TileCounter*>(counter.data()), visits.data());
    EXPECT_EQ(visits.read(), std::vector<float>(8 * LANES, launch * TILES));
  }
  const std::vector<__half> found = target.read();
  for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(float(found[i]), 2 * float(values[i])) << i;
}

}  // namespace
}  // namespace flbench::gpu::tile

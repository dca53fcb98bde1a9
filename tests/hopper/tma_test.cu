// SPDX-License-Identifier: Apache-2.0
// TMA's boxes, the Pipeline that they pass through, and the ValuePipeline beside it.
#include <numeric>
#include <set>

#include "ops_optimized/common/gpu/hopper/value_pipeline.cuh"
#include "tests/hopper/fixture.cuh"

namespace flbench::gpu::hopper {
namespace {

constexpr int BOX_ROWS = 16;
constexpr int BOX_WIDTH = SWIZZLE_BYTES / 2;
constexpr int BOX = BOX_ROWS * BOX_WIDTH;

std::vector<uint16_t> counting(int count) {
  std::vector<uint16_t> values(count);
  std::iota(values.begin(), values.end(), 1);
  return values;
}

TEST(Layout, SuitsTmaOnlyOnBoundariesOf16Bytes) {
  alignas(16) static const char memory[32] = {};
  EXPECT_TRUE((Layout{memory, 2, 5, 3, 2, 8, 24}).suits_tma());
  EXPECT_TRUE((Layout{memory, 2, 5, 1, 1, 5, 5}).suits_tma());  // no stride is used
  EXPECT_FALSE((Layout{memory + 2, 2, 5, 3, 2, 8, 24}).suits_tma());
  EXPECT_FALSE((Layout{memory, 1, 5, 3, 1, 8, 0}).suits_tma());
  EXPECT_FALSE((Layout{memory, 2, 5, 3, 2, 8, 28}).suits_tma());
  EXPECT_FALSE((Layout{memory, 2, 5, 3, 1, 0, 0}).suits_tma());
}

TEST(Swizzle, SpreadsAColumnOverEveryBank) {
  for (int chunk = 0; chunk < 8; ++chunk) {
    std::set<int> banks;
    for (int row = 8; row < 16; ++row) {
      EXPECT_EQ(swizzled(row, chunk) / SWIZZLE_BYTES, row);
      banks.insert(swizzled(row, chunk) % SWIZZLE_BYTES);
    }
    EXPECT_EQ(banks.size(), 8U);
  }
}

[[maybe_unused]] constexpr int STAGES = 3;
constexpr int CONSUMER_WARPS = 2;

/// Each block copies out `count` boxes, going down from `at`. The blocks take turns to load them.
__global__ void read_boxes(const __grid_constant__ CUtensorMap map, BoxCoord at, int count,
                           int blocks, uint16_t* out) {
#if FLBENCH_GPU_WGMMA
  __shared__ __align__(BOX_ALIGNMENT) uint16_t boxes[STAGES][BOX];
  __shared__ Pipeline::Barriers barriers[STAGES];
  Pipeline pipeline(barriers, STAGES, CONSUMER_WARPS, blocks);
  for (int box = 0; box < count; ++box, at.row += BOX_ROWS, pipeline.advance()) {
    if (threadIdx.x == CONSUMER_WARPS * LANES) {
      Mbarrier& full = pipeline.producer_acquire(sizeof(boxes[0]));
      if (box % blocks == blockIdx.x) tma_load(boxes[pipeline.stage()], map, at, full, blocks);
    } else if (threadIdx.x < CONSUMER_WARPS * LANES) {
      pipeline.consumer_wait();
      // One consumer lags, and would lose a stage that was refilled too soon.
      if (blockIdx.x == blocks - 1 && threadIdx.x >= LANES) __nanosleep(3000);
      for (int i = threadIdx.x; i < BOX; i += CONSUMER_WARPS * LANES) {
        out[(blockIdx.x * count + box) * BOX + i] =
            boxes[pipeline.stage()][swizzled(i / BOX_WIDTH, i % BOX_WIDTH / 8) / 2 + i % 8];
      }
      __syncwarp();
      pipeline.consumer_release(pipeline.stage());
    }
  }
  __syncwarp();
  pipeline.sync_before_exit();
#endif
}

TEST_F(OnHopper, BoxesArriveInOrderInEachBlockWithZerosPastTheEdges) {
  constexpr int COUNT = 20, ROWS = COUNT * BOX_ROWS - 5, WIDTH = 69, PITCH = 80;
  const BoxCoord at{16, 2, 0};
  const std::vector<uint16_t> values = counting(ROWS * PITCH);
  const OnCard<uint16_t> source(values);
  for (const int blocks : {1, 2, 4}) {
    std::vector<uint16_t> wanted(blocks * COUNT * BOX);
    for (size_t i = 0; i < wanted.size(); ++i) {
      const int row = at.row + i / BOX_WIDTH % (COUNT * BOX_ROWS);
      const int column = at.column + i % BOX_WIDTH;
      wanted[i] = row < ROWS && column < WIDTH ? values[row * PITCH + column] : 0;
    }
    const OnCard<uint16_t> out(std::vector<uint16_t>(wanted.size(), 0xffff));
    run(read_boxes, {(CONSUMER_WARPS + 1) * LANES, 0, blocks},
        source.map(WIDTH, ROWS, PITCH, BOX_ROWS), at, COUNT, blocks, out.data());
    EXPECT_EQ(out.read(), wanted) << blocks << " blocks";
  }
}

/// Each thread but the last adds up the squares that the last one pushes.
__global__ void add_pushed(int count, int* acc) {
#if FLBENCH_GPU_WGMMA
  __shared__ ValuePipeline<int>::Storage memory;
  ValuePipeline<int> values(memory, blockDim.x - 1);
  __syncthreads();
  for (int i = 1; i <= count; ++i) {
    if (threadIdx.x == blockDim.x - 1) {
      values.push(i * i);
    } else {
      if (threadIdx.x == 0) __nanosleep(3000);
      acc[threadIdx.x] += values.pop();
    }
  }
#endif
}

TEST_F(OnHopper, EveryConsumerPopsEveryValue) {
  const OnCard<int> acc(std::vector<int>(2 * LANES, 0));
  run(add_pushed, {2 * LANES + 1}, 10, acc.data());
  EXPECT_EQ(acc.read(), std::vector<int>(2 * LANES, 385));
}

/// Each element is 1 more than its place in the box.
__global__ void write_box(const __grid_constant__ CUtensorMap map, BoxCoord at) {
#if FLBENCH_GPU_WGMMA
  __shared__ __align__(BOX_ALIGNMENT) uint16_t box[BOX];
  for (int chunk = 0; chunk < 8; chunk += 2) {
    const auto pair = [&](int c, int h) {
      const uint32_t first =
          (threadIdx.x / 4 + 8 * h) * BOX_WIDTH + 8 * c + threadIdx.x % 4 * 2 + 1;
      return first | (first + 1) << 16;
    };
    stmatrix(box, chunk, {pair(chunk, 0), pair(chunk, 1), pair(chunk + 1, 0), pair(chunk + 1, 1)});
  }
  fence_proxy_async();
  __syncwarp();
  if (threadIdx.x == 0) tma_store(box, map, at);
  tma_store_wait<0>();
#endif
}

TEST_F(OnHopper, FragmentsAreStoredInPlaceAndNotPastTheEdges) {
  constexpr int ROWS = 14, WIDTH = 56, PITCH = 96;
  const BoxCoord at{8, 3, 0};
  std::vector<uint16_t> wanted(2 * BOX_ROWS * PITCH, 0xffff);
  const OnCard<uint16_t> out(wanted);
  for (int row = at.row; row < ROWS; ++row) {
    for (int column = at.column; column < WIDTH; ++column)
      wanted[row * PITCH + column] = (row - at.row) * BOX_WIDTH + column - at.column + 1;
  }
  run(write_box, {LANES}, out.map(WIDTH, ROWS, PITCH, BOX_ROWS), at);
  EXPECT_EQ(out.read(), wanted);
}

}  // namespace
}  // namespace flbench::gpu::hopper

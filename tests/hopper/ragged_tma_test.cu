// SPDX-License-Identifier: Apache-2.0
// Ragged TMA, whose boxes stop at the end of a span, and the bulk copies that have no tensor map.
#include "ops_optimized/common/gpu/hopper/ragged_tma.cuh"

#include <numeric>

#include "tests/hopper/fixture.cuh"

namespace flbench::gpu::hopper {
namespace {

constexpr int BOX_ROWS = 16;
constexpr int BOX_WIDTH = SWIZZLE_BYTES / 2;
constexpr int ROWS = 40;

/// Copies one box from the span at row `from` to that at row `to`.
__global__ void copy_span(const __grid_constant__ CUtensorMap source,
                          const __grid_constant__ CUtensorMap target, bool is_packed, int from,
                          int from_rows, int to, int to_rows) {
#if FLBENCH_GPU_WGMMA
  __shared__ __align__(BOX_ALIGNMENT) char box[BOX_ROWS * SWIZZLE_BYTES];
  __shared__ Pipeline::Barriers barriers;
  Pipeline pipeline(&barriers, 1, 1, 1);
  const auto span = [&](int first, int rows) {
    return is_packed ? Span::ragged(first, rows) : Span::batch(first / rows);
  };
  tma_load(box, source, span(from, from_rows), {0, 0, 0}, pipeline.producer_acquire(sizeof(box)));
  pipeline.consumer_wait();
  tma_store(box, target, span(to, to_rows), {0, 0, 0});
  tma_store_wait<0>();
#endif
}

class Spans : public OnHopper, public testing::WithParamInterface<bool> {};

TEST_P(Spans, AreReadAsZerosAndNotWrittenPastTheirEnds) {
  constexpr int FROM = 15, FROM_ROWS = 5, TO = 10, TO_ROWS = 10;
  std::vector<uint16_t> values(ROWS * BOX_WIDTH);
  std::iota(values.begin(), values.end(), 1);
  std::vector<uint16_t> wanted(ROWS * BOX_WIDTH, 7);
  const OnCard<uint16_t> source(values), target(wanted);
  const auto map = [&](const OnCard<uint16_t>& tensor, int rows) {
    return GetParam()
               ? ragged_tensor_map({tensor.data(), 2, BOX_WIDTH, ROWS, 1, BOX_WIDTH, 0}, BOX_ROWS)
               : batched_tensor_map({tensor.data(), 2, BOX_WIDTH, rows, 1, BOX_WIDTH, 0},
                                    ROWS / rows, rows * BOX_WIDTH, BOX_ROWS);
  };
  run(copy_span, {1}, map(source, FROM_ROWS), map(target, TO_ROWS), GetParam(), FROM, FROM_ROWS, TO,
      TO_ROWS);
  for (int i = 0; i < TO_ROWS * BOX_WIDTH; ++i)
    wanted[TO * BOX_WIDTH + i] = i < FROM_ROWS * BOX_WIDTH ? values[FROM * BOX_WIDTH + i] : 0;
  EXPECT_EQ(target.read(), wanted);
}

INSTANTIATE_TEST_SUITE_P(BatchedAndRagged, Spans, testing::Bool());

constexpr int FLOATS = 12;

__global__ void add_twice(const float* terms, float* totals) {
#if FLBENCH_GPU_WGMMA
  __shared__ __align__(16) float held[FLOATS];
  __shared__ Pipeline::Barriers barriers;
  Pipeline pipeline(&barriers, 1, 1, 1);
  bulk_load(held, terms, sizeof(held), pipeline.producer_acquire(sizeof(held)));
  pipeline.consumer_wait();
  for (int i = 0; i < 2; ++i) bulk_reduce_add(held, totals, sizeof(held));
  tma_store_commit();
  tma_store_wait<0>();
#endif
}

TEST_F(OnHopper, BulkCopiesLoadAndReduce) {
  std::vector<float> wanted(FLOATS + 4, 1);
  const OnCard<float> terms(std::vector<float>(FLOATS + 4, 0.25F)), totals(wanted);
  run(add_twice, {1}, terms.data(), totals.data());
  std::fill_n(wanted.begin(), FLOATS, 1.5F);
  EXPECT_EQ(totals.read(), wanted);
}

}  // namespace
}  // namespace flbench::gpu::hopper

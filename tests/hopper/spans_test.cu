// SPDX-License-Identifier: Apache-2.0
// Boxes that stop at the end of a span, and the copies that have no map.
#include "ops_optimized/common/gpu/hopper/spans.cuh"

#include <numeric>

#include "tests/hopper/fixture.cuh"

namespace flbench::gpu::hopper {
namespace {

constexpr int LINES = 16;
constexpr int LINE = LINE_BYTES / 2;
constexpr int ROWS = 40;

/// Copies one box from the span at row `from` to that at row `to`.
__global__ void copy_span(const __grid_constant__ CUtensorMap source,
                          const __grid_constant__ CUtensorMap target, bool is_packed, int from,
                          int from_rows, int to, int to_rows) {
#if FLBENCH_GPU_WGMMA
  __shared__ __align__(BOX_ALIGNMENT) char box[LINES * LINE_BYTES];
  __shared__ Ring::Barriers barriers;
  Ring ring(&barriers, 1, 1, 1);
  const auto span = [&](int first, int rows) {
    return is_packed ? Span::run(first, rows) : Span::batch(first / rows);
  };
  load_box(box, source, span(from, from_rows), {0, 0, 0}, ring.claim(sizeof(box)));
  ring.wait_until_full();
  store_box(box, target, span(to, to_rows), {0, 0, 0});
  wait_for_stores<0>();
#endif
}

class Spans : public OnHopper, public testing::WithParamInterface<bool> {};

TEST_P(Spans, AreReadAsZerosAndNotWrittenPastTheirEnds) {
  constexpr int FROM = 15, FROM_ROWS = 5, TO = 10, TO_ROWS = 10;
  std::vector<uint16_t> values(ROWS * LINE);
  std::iota(values.begin(), values.end(), 1);
  std::vector<uint16_t> wanted(ROWS * LINE, 7);
  const OnCard<uint16_t> source(values), target(wanted);
  const auto map = [&](const OnCard<uint16_t>& tensor, int rows) {
    return GetParam() ? map_of_runs({tensor.data(), 2, LINE, ROWS, 1, LINE, 0}, LINES)
                      : map_of_batches({tensor.data(), 2, LINE, rows, 1, LINE, 0}, ROWS / rows,
                                       rows * LINE, LINES);
  };
  run(copy_span, {1}, map(source, FROM_ROWS), map(target, TO_ROWS), GetParam(), FROM, FROM_ROWS, TO,
      TO_ROWS);
  for (int i = 0; i < TO_ROWS * LINE; ++i)
    wanted[TO * LINE + i] = i < FROM_ROWS * LINE ? values[FROM * LINE + i] : 0;
  EXPECT_EQ(target.read(), wanted);
}

INSTANTIATE_TEST_SUITE_P(OfBatchesAndOfRuns, Spans, testing::Bool());

constexpr int FLOATS = 12;

__global__ void add_twice(const float* terms, float* totals) {
#if FLBENCH_GPU_WGMMA
  __shared__ __align__(16) float held[FLOATS];
  __shared__ Ring::Barriers barriers;
  Ring ring(&barriers, 1, 1, 1);
  load_bytes(held, terms, sizeof(held), ring.claim(sizeof(held)));
  ring.wait_until_full();
  for (int i = 0; i < 2; ++i) add_floats(held, totals, sizeof(held));
  wait_for_stores<0>();
#endif
}

TEST_F(OnHopper, PlainRunsAreLoadedAndAdded) {
  std::vector<float> wanted(FLOATS + 4, 1);
  const OnCard<float> terms(std::vector<float>(FLOATS + 4, 0.25F)), totals(wanted);
  run(add_twice, {1}, terms.data(), totals.data());
  std::fill_n(wanted.begin(), FLOATS, 1.5F);
  EXPECT_EQ(totals.read(), wanted);
}

}  // namespace
}  // namespace flbench::gpu::hopper

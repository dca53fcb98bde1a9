// SPDX-License-Identifier: Apache-2.0
#include "ops_optimized/matmul/gpu/cost_model.h"

#include <gtest/gtest.h>

#include <random>

namespace flbench::matmul {
namespace {

constexpr Card H200{{0, 132, 66, 39, 30, 22, 17, 15, 15}, 4.8e6};

Gemm linear(int m, int n, int k) {
  return {m, n, (k + 63) / 64, 1, 2, true, true, false, false, false, false, false, true};
}

int blocks_of(const Gemm& gemm, const Plan& plan) {
  const int rows = plan.is_swapped ? gemm.n : gemm.m;
  const int columns = plan.is_swapped ? gemm.m : gemm.n;
  return ((rows - 1) / plan.rows + 1) * ((columns - 1) / plan.width + 1) * plan.splits;
}

TEST(CostModel, FillsTheCardWhereTheLargestTileWouldNot) {
  for (const Gemm& gemm : {linear(277, 2560, 9728), linear(1100, 1152, 4096)}) {
    const Plan plan = cheapest_plan(gemm, H200);
    EXPECT_TRUE(plan.schedule == Schedule::StreamK ||
                (blocks_of(gemm, plan) >= 80 && blocks_of(gemm, plan) <= 132))
        << gemm.m << " tokens have " << blocks_of(gemm, plan) << " blocks";
  }
}

// About half of the SMs saturate the memory, so more splits would only add to the reduction.
TEST(CostModel, SplitsALongKOfOneToken) {
  const Gemm gemm = linear(1, 1024, 14336);
  const Plan plan = cheapest_plan(gemm, H200);
  EXPECT_GE(plan.splits, 4);
  EXPECT_GE(blocks_of(gemm, plan), 64);
  EXPECT_LE(blocks_of(gemm, plan), 132);
}

TEST(CostModel, GivesFewTokensTheFlexibleSide) {
  const Plan plan = cheapest_plan(linear(40, 4096, 4096), H200);
  EXPECT_TRUE(plan.is_swapped);
  EXPECT_LE(plan.width, 48);
}

TEST(CostModel, GivesALargeGemmTheWideTileThatFillsItsLastWave) {
  // Tiles of 256 make 4 waves of the first, and 15.5 of the second. Tiles of 224 make 17.9 of that.
  for (const auto& [gemm, width] :
       {std::pair(linear(4224, 4096, 8192), 256), std::pair(linear(8192, 8192, 8192), 224)}) {
    const Plan plan = cheapest_plan(gemm, H200);
    EXPECT_EQ(plan.rows * plan.width, MAX_ROWS * width);
    EXPECT_EQ(plan.splits, 1);
  }
}

TEST(CostModel, AlwaysFindsAPlanThatTheKernelsAndTheCardTake) {
  constexpr Card SLICE{{0, 16, 8, 5, 4, 0, 0, 0, 0}, 4e5};
  std::mt19937 random;  // NOLINT(cert-msc32-c, cert-msc51-cpp): the test repeats
  const auto size = [&](int bits) {
    return 1 + static_cast<int>(random() % (1U << random() % bits));
  };
  const auto flag = [&] { return random() % 2 == 0; };
  for (int trial = 0; trial < 500; ++trial) {
    Gemm gemm{size(30), size(29), size(24), size(8), 1 << random() % 3,
              flag(),   flag(),   flag(),   flag(),  false,
              false,    flag(),   flag()};
    gemm.is_gated = gemm.is_fused && gemm.element_bytes > 1 && flag();
    gemm.is_grouped = !gemm.is_fused && flag();
    const Card& card = flag() ? H200 : SLICE;
    const Plan plan = cheapest_plan(gemm, card);
    EXPECT_TRUE(suits(gemm, plan));
    EXPECT_GT(card.clusters[plan.splits], 0);
    EXPECT_LE(plan.splits, gemm.steps);
    EXPECT_TRUE(std::isfinite(Prediction(gemm, card, plan).us()));
  }
}

}  // namespace
}  // namespace flbench::matmul

// SPDX-License-Identifier: Apache-2.0
// data/ncu_h200.csv has columns of what Nsight Compute 2025.3 printed on an H200, for four kernels
// on 4096x4096 bf16: the baseline softmax, the optimized gelu, a matmul and a transposing copy.
#include <gtest/gtest.h>

#include <fstream>

#include "reports/counters/limiter.h"
#include "reports/counters/ncu_counters.h"
#include "reports/tables/profile_table.h"

namespace flbench::ncu {
namespace {

enum Kernel { SOFTMAX, GELU, MATMUL, TRANSPOSE };

metrics::Metrics counters_of(const std::vector<Kernel>& kernels) {
  std::ifstream file(TEST_DATA "/ncu_h200.csv");
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line + "\n");
  std::string csv = "==PROF== a line, before the table\n" + lines.at(0) + lines.at(1);
  for (const Kernel kernel : kernels) csv += lines.at(2 + kernel);
  return read_counters(csv);
}

TEST(Ncu, ReadsOneKernel) {
  const metrics::Metrics found = counters_of({TRANSPOSE});
  EXPECT_DOUBLE_EQ(found.at("profile.duration_us"), 122.784);
  EXPECT_DOUBLE_EQ(found.at("memory.bytes_requested"), 2.0 * 4096 * 4096 * 2);
  EXPECT_NEAR(found.at("memory.coalescing_pct"), 100 / 8.5, 0.01);
  EXPECT_DOUBLE_EQ(found.at("optimization.blocks_per_sm"), 16);
  EXPECT_EQ(stalls(found).at(0).first, "long_scoreboard");
  for (const auto& [key, info] : describe_counters(found))
    EXPECT_EQ(metrics::invalid_reason(key, info), "");
}

TEST(Ncu, SumsCountsAndWeighsSharesByTime) {
  const metrics::Metrics found = counters_of({GELU, MATMUL});
  EXPECT_DOUBLE_EQ(found.at("profile.duration_us"), 16.8 + 176.352);
  EXPECT_NEAR(found.at("profile.tensor_core_pct"), (0.76 * 16.8 + 90.08 * 176.352) / 193.152, 1e-9);
  EXPECT_DOUBLE_EQ(found.at("optimization.registers_per_thread"), 168);
}

TEST(Ncu, GivesEachCounterOfASetItsOwnKey) {
  const std::string csv =
      "\"ID\",gpu__time_duration.sum,a__bytes.sum,a__busy.avg.pct,launch__grid_size,a__b.sum\n"
      "0,1000,\"1,024\",10,7,n/a\n"
      "1,3000,1024,50,9,n/a\n";
  CounterSet set{{"a__bytes.sum", "a__busy.avg.pct", "launch__grid_size", "a__b.sum"}};
  const metrics::Metrics found = read_counters(csv, set);
  EXPECT_EQ(found.at("counter.a_bytes_sum"), 2048);
  EXPECT_EQ(found.at("counter.a_busy_avg_pct"), 40);
  EXPECT_EQ(found.at("counter.launch_grid_size"), 9);
  EXPECT_FALSE(found.contains("counter.a_b_sum"));
  EXPECT_EQ(found.at("profile.launches"), 2);
  set.is_whole_call = true;
  EXPECT_FALSE(read_counters(csv, set).contains("profile.launches"));
}

TEST(Ncu, LeavesOutWhatIsMissing) {
  const metrics::Metrics found =
      read_counters("\"ID\",\"gpu__time_duration.sum\"\n\"0\",\"9,000\"\n");
  EXPECT_EQ(found, (metrics::Metrics{{"profile.duration_us", 9}, {"profile.launches", 1}}));
  EXPECT_TRUE(limiter(found).starts_with("something that"));
  EXPECT_THROW(counters_of({}), std::invalid_argument);
  EXPECT_THROW(read_counters(""), std::invalid_argument);
}

TEST(Ncu, NamesTheLimiter) {
  EXPECT_TRUE(limiter(counters_of({SOFTMAX})).starts_with("instruction issue"));
  EXPECT_TRUE(limiter(counters_of({MATMUL})).starts_with("the tensor cores"));
  EXPECT_TRUE(limiter(counters_of({TRANSPOSE})).starts_with("uncoalesced"));
  const auto with = [](metrics::Metrics changes) {
    changes.merge(counters_of({SOFTMAX}));
    return limiter(changes);
  };
  EXPECT_NE(with({{"profile.dram_pct", 85}, {"work.bytes", 2e7}}).find("2.4x"), std::string::npos);
  EXPECT_TRUE(with({{"profile.local_accesses", 1e7}}).starts_with("spills"));
  EXPECT_TRUE(with({{"kernel.bank_conflicts", 4e5}, {"profile.l1_pct", 90}}).starts_with("bank"));
  EXPECT_TRUE(with({{"profile.blocks", 8}}).starts_with("its grid"));
  EXPECT_TRUE(with({{"profile.issue_pct", 20}}).starts_with("latency"));
}

TEST(Ncu, PutsVariantsSideBySide) {
  flbench::Run run;
  for (const auto& [name, kernel] : {std::pair{"slow", TRANSPOSE}, {"fast", GELU}}) {
    Result& result =
        run.results.emplace_back(Result{.variant = name, .metrics = counters_of({kernel})});
    result.extra[LIMITER] = limiter(result.metrics);
  }
  const std::string text = profile_report(run);
  EXPECT_NE(text.find("12%", text.find("coalescing")), std::string::npos);
  EXPECT_NE(text.find("slow is limited by uncoalesced"), std::string::npos);
}

}  // namespace
}  // namespace flbench::ncu

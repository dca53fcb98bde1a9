// SPDX-License-Identifier: Apache-2.0
// Seeded simulations of the test that compare-runs makes.
#include "metrics/change.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace flbench::metrics {
namespace {

class Simulation {
 public:
  explicit Simulation(unsigned seed) : random_(seed) {}

  Timing timing(double us, double round_noise, size_t round_count = 3) {
    Rounds rounds(round_count);
    for (std::vector<double>& samples : rounds) {
      const double shift = round_noise * normal_(random_);
      for (int i = 0; i < 15; ++i)
        samples.push_back(us * std::exp(shift + 0.01 * normal_(random_)));
    }
    return Timing::of(rounds);
  }

  /// 100 cases of unequal noise, of which the first takes `ratio` times as long.
  std::vector<TimingPair> sweep(double noise, double ratio) {
    std::vector<TimingPair> pairs;
    for (int i = 0; i < 100; ++i) {
      const double own = noise * (i % 3 == 2 ? 1.5 : 1);
      pairs.push_back({timing(100, own), timing(i == 0 ? 100 * ratio : 100, own), 0.05, 0.05});
    }
    return pairs;
  }

 private:
  std::mt19937 random_;
  std::normal_distribution<double> normal_;
};

TEST(Change, UnchangedSweepsRarelyRaiseAnAlarm) {
  Simulation simulation(1);
  for (const double noise : {0.005, 0.03, 0.1}) {
    int alarms = 0;
    for (int trial = 0; trial < 200; ++trial) {
      const auto changes = judge_changes(simulation.sweep(noise, 1), 0.05);
      alarms += std::ranges::count(changes, Verdict::Slower, &Change::verdict) > 0 ? 1 : 0;
    }
    EXPECT_LE(alarms, 10) << noise;
  }
}

TEST(Change, OneSlowCaseAmongAHundredIsFound) {
  Simulation simulation(2);
  for (const auto& [noise, ratio] : {std::pair(0.005, 1.1), std::pair(0.03, 1.3)}) {
    int found = 0;
    for (int trial = 0; trial < 100; ++trial) {
      found +=
          judge_changes(simulation.sweep(noise, ratio), 0.05)[0].verdict == Verdict::Slower ? 1 : 0;
    }
    EXPECT_GE(found, 95) << noise;
  }
}

TEST(Change, ASlowSpellIsDoubtedOnlyAsFarAsTheMachineIsNoisy) {
  Simulation simulation(4);
  const auto count_slower = [&](double noise, double ratio) {
    std::vector<TimingPair> pairs(100);
    for (TimingPair& pair : pairs) {
      pair = {simulation.timing(100, noise, 6), simulation.timing(100 * ratio, noise, 6), 0.05,
              0.05};
    }
    return std::ranges::count(judge_changes(pairs, 0.05), Verdict::Slower, &Change::verdict);
  };
  EXPECT_EQ(count_slower(0.1, 1.15), 0);
  EXPECT_GE(count_slower(0.1, 2), 95);
  EXPECT_EQ(count_slower(0.005, 1.15), 100);
}

TEST(Change, SwappingTheRunsMirrorsTheVerdict) {
  Simulation simulation(3);
  for (int trial = 0; trial < 500; ++trial) {
    const Timing a = simulation.timing(100, 0.02, 1 + trial % 4);
    const Timing b = simulation.timing(60 + trial / 5.0, 0.02, 1 + trial % 5);
    const Change forth = judge_changes(std::array{TimingPair{a, b, 0.05, 0.02}}, 0.05)[0];
    const Change back = judge_changes(std::array{TimingPair{b, a, 0.05, 0.02}}, 0.05)[0];
    EXPECT_NEAR(forth.ratio * back.ratio, 1, 1e-12);
    EXPECT_EQ(forth.verdict == Verdict::Slower, back.verdict == Verdict::Faster);
    EXPECT_EQ(forth.verdict == Verdict::Same, back.verdict == Verdict::Same);
  }
}

}  // namespace
}  // namespace flbench::metrics

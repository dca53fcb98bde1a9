// SPDX-License-Identifier: Apache-2.0
#include "metrics/statistics.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "metrics/derived.h"

namespace flbench::metrics {
namespace {

std::vector<double> draw(std::mt19937& random, size_t count) {
  std::lognormal_distribution<double> skewed(0, 0.5);  // with a median of 1
  std::vector<double> values(count);
  for (double& value : values) value = skewed(random);
  return values;
}

TEST(Statistics, KnownValues) {
  const std::vector<double> values = {4, 1, 3, 2};
  EXPECT_DOUBLE_EQ(median(values), 2.5);
  EXPECT_DOUBLE_EQ(quantile(values, 0.25), 1.75);
  EXPECT_DOUBLE_EQ(variance(values), 5.0 / 3);
  EXPECT_NEAR(critical_t(0.05, 1), 12.706, 1e-3);
  EXPECT_NEAR(critical_t(0.01, 10), 3.169, 1e-3);
  EXPECT_NEAR(critical_t(0.001, 4), 8.610, 1e-3);
  EXPECT_NEAR(critical_t(0.05, INFINITY), 1.960, 1e-3);
  // The Bonferroni rate of 100,000 cases, for which two degrees of freedom have a closed form.
  EXPECT_NEAR(critical_t(5e-7, 2), 1414.213, 1e-3);
  EXPECT_NEAR(critical_t(5e-7, INFINITY), 5.026, 1e-3);
}

TEST(Statistics, QuantilesAreOrderedAndIgnoreOrder) {
  std::mt19937 random(1);
  for (size_t count = 1; count < 200; ++count) {
    std::vector<double> values = draw(random, count);
    const double center = median(values);
    const Interval interval = median_interval(values);
    EXPECT_TRUE(std::ranges::is_sorted(
        std::array{quantile(values, 0), interval.low, center, interval.high, quantile(values, 1)}));
    std::ranges::shuffle(values, random);
    EXPECT_EQ(median(values), center);
  }
}

TEST(Statistics, MedianIntervalCoversTheTrueMedian) {
  std::mt19937 random(2);
  for (const size_t count : {6, 15, 40, 300}) {
    int covered = 0;
    for (int trial = 0; trial < 2000; ++trial) {
      const auto [low, high] = median_interval(draw(random, count));
      covered += low <= 1 && 1 <= high ? 1 : 0;
    }
    EXPECT_GE(covered, 1880) << count;
    EXPECT_LE(covered, 1980) << count;
  }
}

TEST(Statistics, DriftIsToldFromNoise) {
  std::mt19937 random(3);
  int false_alarms = 0;
  for (int trial = 0; trial < 1000; ++trial) false_alarms += drift(draw(random, 30)) != 0 ? 1 : 0;
  EXPECT_LT(false_alarms, 50);
  std::vector<double> rising(30, 100);
  std::fill(rising.begin() + 15, rising.end(), 120);
  EXPECT_NEAR(drift(rising), 0.2, 1e-9);
}

TEST(Derived, WhatCannotBeComputedIsLeftOut) {
  EXPECT_TRUE(time_metrics({}).empty());
  EXPECT_TRUE(roofline_metrics({{"work.bytes", 8}, {"time.median_us", 0}}).empty());
  EXPECT_TRUE(speedup_metrics("a.b", {{1}}, {}).empty());
}

TEST(Derived, NothingIsClamped) {
  const Metrics known = {{"work.bytes", 3e6}, {"time.median_us", 1}, {"roofline.peak_gbps", 2000}};
  EXPECT_DOUBLE_EQ(roofline_metrics(known).at("roofline.efficiency_pct"), 150);
}

TEST(Derived, TheCacheIsCreditedBeforeBandwidthIsJudged) {
  EXPECT_DOUBLE_EQ(least_gbps(3e6, 1e6, 2), 1000);
  EXPECT_DOUBLE_EQ(least_gbps(1e6, 2e6, 2), 0);
}

}  // namespace
}  // namespace flbench::metrics

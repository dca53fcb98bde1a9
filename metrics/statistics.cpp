// SPDX-License-Identifier: Apache-2.0
#include "metrics/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <numbers>
#include <numeric>

namespace flbench::metrics {
namespace {

std::vector<double> sorted(Values values) {
  std::vector<double> copy(values.begin(), values.end());
  std::sort(copy.begin(), copy.end());
  return copy;
}

}  // namespace

double mean(Values values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double variance(Values values) {
  if (values.size() < 2) return 0;
  const double center = mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - center) * (value - center);
  return squares / static_cast<double>(values.size() - 1);
}

double quantile(Values values, double fraction) {
  const std::vector<double> order = sorted(values);
  const double position = fraction * static_cast<double>(order.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(order[below], order[std::min(below + 1, order.size() - 1)],
                   position - static_cast<double>(below));
}

double median(Values values) {
  return quantile(values, 0.5);
}

Interval median_interval(Values values) {
  const std::vector<double> order = sorted(values);
  // The count of values under the true median is binomial. Trim while its tail stays under 2.5%.
  const auto n = static_cast<double>(order.size());
  double log_mass = -n * std::numbers::ln2;
  double tail = std::exp(log_mass);
  size_t trimmed = 0;
  for (;; ++trimmed) {
    log_mass += std::log((n - static_cast<double>(trimmed)) / static_cast<double>(trimmed + 1));
    tail += std::exp(log_mass);
    if (tail > 0.025) break;
  }
  return {order[trimmed], order[order.size() - 1 - trimmed]};
}

std::vector<double> pooled(const Rounds& rounds) {
  std::vector<double> all;
  for (const auto& round : rounds) all.insert(all.end(), round.begin(), round.end());
  return all;
}

std::vector<double> log_medians(const Rounds& rounds) {
  std::vector<double> logs;
  for (const auto& round : rounds) logs.push_back(std::log(median(round)));
  return logs;
}

double critical_t(double probability, double freedom) {
  namespace math = boost::math;
  // By default it would compute in long double, which is slower to compile and to run.
  using Policy = math::policies::policy<math::policies::promote_double<false>>;
  return -math::quantile(math::students_t_distribution<double, Policy>(freedom), probability / 2);
}

double drift(Values series) {
  constexpr size_t SHORTEST_THIRD = 5;
  const size_t third = series.size() / 3;
  if (third < SHORTEST_THIRD) return 0;
  const Interval early = median_interval(series.first(third));
  const Interval late = median_interval(series.last(third));
  if (early.low <= late.high && late.low <= early.high) return 0;
  return median(series.last(third)) / median(series.first(third)) - 1;
}

}  // namespace flbench::metrics

// SPDX-License-Identifier: Apache-2.0
// Descriptive statistics and Student's t. Every function needs at least one value.
#pragma once

#include <span>
#include <vector>

namespace flbench::metrics {

using Values = std::span<const double>;
/// Timings, one list for each worker process.
using Rounds = std::vector<std::vector<double>>;

struct Interval {
  double low;
  double high;
};

double mean(Values values);
/// The unbiased estimate; 0 for a single value.
double variance(Values values);
/// Interpolates between the two nearest order statistics.
double quantile(Values values, double fraction);
double median(Values values);

/// Order statistics that enclose the true median 95% of the time, whatever the distribution.
/// Fewer than six values cannot reach 95%, and give their range.
Interval median_interval(Values values);

std::vector<double> pooled(const Rounds& rounds);
std::vector<double> log_medians(const Rounds& rounds);

/// The t that a Student variable exceeds in magnitude with this probability. The degrees of
/// `freedom` may be infinite, which gives the normal distribution.
double critical_t(double probability, double freedom);

/// The change from the first third of a series to its last, as a fraction; 0 where the two
/// overlap too much, or are too short, to tell it from noise.
double drift(Values series);

}  // namespace flbench::metrics

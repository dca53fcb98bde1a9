// SPDX-License-Identifier: Apache-2.0
#include "metrics/derived.h"

#include <algorithm>
#include <cmath>

namespace flbench::metrics {
namespace {

/// A missing or zero operand makes NaN or infinity, so one test covers every such case.
void put(Metrics& metrics, const std::string& key, double value) {
  if (std::isfinite(value)) metrics[key] = value;
}

/// The 95% interval around `center` for a quantity whose logarithm was seen once in each round.
Interval interval_over_rounds(double center, Values logs) {
  const auto count = static_cast<double>(logs.size());
  const double margin = critical_t(0.05, count - 1) * std::sqrt(variance(logs) / count);
  return {std::min(center, std::exp(mean(logs) - margin)),
          std::max(center, std::exp(mean(logs) + margin))};
}

}  // namespace

std::optional<double> find(const Metrics& metrics, std::string_view key) {
  const auto found = metrics.find(key);
  return found == metrics.end() ? std::nullopt : std::optional(found->second);
}

Metrics time_metrics(const Rounds& rounds) {
  const std::vector<double> all = pooled(rounds);
  if (all.empty()) return {};
  const double center = median(all);
  const double q1 = quantile(all, 0.25);
  const double q3 = quantile(all, 0.75);
  const Interval interval = rounds.size() >= ENOUGH_ROUNDS
                                ? interval_over_rounds(center, log_medians(rounds))
                                : median_interval(all);
  Metrics metrics = {{"time.median_us", center},
                     {"time.min_us", quantile(all, 0)},
                     {"time.q1_us", q1},
                     {"time.q3_us", q3},
                     {"time.samples", static_cast<double>(all.size())}};
  if (all.size() == 1) return metrics;
  put(metrics, "time.ci_low_us", interval.low);
  put(metrics, "time.ci_high_us", interval.high);
  put(metrics, "time.spread_pct", 100 * (q3 - q1) / center);
  return metrics;
}

Metrics roofline_metrics(const Metrics& known) {
  const auto get = [&](std::string_view key) { return find(known, key).value_or(NAN); };
  const double gbps = get("work.bytes") / get("time.median_us") / 1e3;
  const double tflops = get("work.flops") / get("time.median_us") / 1e6;
  const double intensity = get("work.flops") / get("work.bytes");
  const double ridge = 1e3 * get("roofline.peak_tflops") / get("roofline.peak_gbps");
  const bool compute_bound = intensity > ridge || std::isnan(gbps);
  Metrics metrics;
  put(metrics, "roofline.achieved_gbps", gbps);
  put(metrics, "roofline.achieved_tflops", tflops);
  put(metrics, "roofline.arithmetic_intensity", intensity);
  put(metrics, "roofline.ridge_point", ridge);
  if (std::isfinite(intensity + ridge))
    put(metrics, "roofline.is_compute_bound", compute_bound ? 1 : 0);
  put(metrics, "roofline.efficiency_pct",
      100 * (compute_bound ? tflops / get("roofline.peak_tflops")
                           : gbps / get("roofline.peak_gbps")));
  put(metrics, "roofline.of_same_size_copy_pct", 100 * gbps / get("roofline.same_size_copy_gbps"));
  return metrics;
}

Metrics speedup_metrics(const std::string& key, const Rounds& own, const Rounds& other) {
  const std::vector<double> ours = pooled(own);
  const std::vector<double> theirs = pooled(other);
  if (ours.empty() || theirs.empty()) return {};
  const double speedup = median(theirs) / median(ours);
  Interval interval{median_interval(theirs).low / median_interval(ours).high,
                    median_interval(theirs).high / median_interval(ours).low};
  if (own.size() >= ENOUGH_ROUNDS && own.size() == other.size()) {
    // The variants of a round alternate in one process, so what they share cancels.
    std::vector<double> logs = log_medians(other);
    const std::vector<double> own_logs = log_medians(own);
    for (size_t round = 0; round < logs.size(); ++round) logs[round] -= own_logs[round];
    interval = interval_over_rounds(speedup, logs);
  }
  Metrics metrics;
  put(metrics, key, speedup);
  put(metrics, key + "_low", interval.low);
  put(metrics, key + "_high", interval.high);
  return metrics;
}

double least_gbps(double bytes, double cache_bytes, double time_us) {
  return bytes > cache_bytes ? (bytes - cache_bytes) / time_us / 1e3 : 0;
}

void keep_worst_reading(Metrics& metrics, const std::string& key, double value) {
  double& kept = metrics.try_emplace(key, value).first->second;
  kept = key.ends_with("_mhz") ? std::min(kept, value) : std::max(kept, value);
}

}  // namespace flbench::metrics

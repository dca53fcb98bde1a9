// SPDX-License-Identifier: Apache-2.0
#include "reports/comparison/metric_changes.h"

#include <cmath>

#include "metrics/derived.h"

namespace flbench {
namespace {

std::string category_of(const std::string& key) {
  return key.substr(0, key.find('.'));
}

/// How far apart two values are, as the factor from the smaller to the larger.
double factor_between(double a, double b) {
  if (a == b) return 1;
  if (a == 0 || b == 0 || (a < 0) != (b < 0)) return INFINITY;
  return std::max(a / b, b / a);
}

/// What to leave out of a peak: raw blocks are part of it only if both runs counted them.
double uncounted_bytes(const Result& own, const Result& other) {
  return other.metrics.contains(RAW_BYTES) ? 0 : metrics::find(own.metrics, RAW_BYTES).value_or(0);
}

/// How far the ceiling moved that this metric is a share of. Each run measures its own.
double ceiling_factor(const std::string& key, const Result& before, const Result& after) {
  const auto moved = [&](const char* ceiling) {
    const auto old_value = metrics::find(before.metrics, ceiling);
    const auto new_value = metrics::find(after.metrics, ceiling);
    return old_value && new_value ? factor_between(*old_value, *new_value) : 1;
  };
  if (key == "roofline.of_same_size_copy_pct") return moved("roofline.same_size_copy_gbps");
  if (key != "roofline.efficiency_pct") return 1;
  return std::max(moved("roofline.peak_gbps"), moved("roofline.peak_tflops"));
}

}  // namespace

double CompareOptions::threshold_for(const std::string& key) const {
  if (thresholds.contains(key)) return thresholds.at(key);
  const auto found = thresholds.find(category_of(key));
  return found == thresholds.end() ? threshold : found->second;
}

const MetricJudge::Rule& MetricJudge::rule(const std::string& key) {
  if (const auto known = rules_.find(key); known != rules_.end()) return known->second;
  const std::string better =
      (candidate_.metric_info.contains(key) ? candidate_ : baseline_).info(key).better;
  const bool is_accuracy = category_of(key) == "accuracy";
  const bool is_exact = is_accuracy || key == PEAK_BYTES;
  return rules_[key] = {
             better == "higher"  ? 1
             : better == "lower" ? -1
                                 : 0,
             options_.threshold_for(key), is_accuracy, is_exact,
             is_exact || options_.gates.contains(key) || options_.gates.contains(category_of(key))};
}

std::vector<MetricChange> MetricJudge::judge(const CaseChange& change) {
  const Result& before = *change.pair.before;
  const Result& after = *change.pair.after;
  const bool same_inputs = baseline_.field(before, "seed") == candidate_.field(after, "seed");
  // Once the time is known to have moved, what follows from it has too.
  const bool time_moved = change.outcome == Outcome::Slower || change.outcome == Outcome::Faster;
  const double noise =
      change.time && !time_moved ? change.time->interval.high / change.time->ratio : 1;
  std::vector<MetricChange> changes;
  changes.reserve(before.metrics.size());
  for (const auto& [key, value] : before.metrics) {
    const auto found = after.metrics.find(key);
    if (found == after.metrics.end()) {
      changes.push_back({key, value, std::nullopt, MetricChange::OneSided, false});
      continue;
    }
    const Rule& how = rule(key);
    const bool is_peak = key == PEAK_BYTES;
    const double old_value = value - (is_peak ? uncounted_bytes(before, after) : 0);
    const double new_value = found->second - (is_peak ? uncounted_bytes(after, before) : 0);
    const double factor = factor_between(old_value, new_value);
    const double explained =
        std::max(noise, 1 + how.threshold) * ceiling_factor(key, before, after);
    auto kind =
        (new_value > old_value) == (how.direction > 0) ? MetricChange::Better : MetricChange::Worse;
    if (factor == 1 || factor < 1 + how.threshold) {
      kind = MetricChange::Same;
    } else if (how.direction == 0) {
      kind = MetricChange::Changed;
    } else if (how.is_exact ? how.is_accuracy && !same_inputs : factor <= explained) {
      kind = MetricChange::Unsure;
    }
    changes.push_back({key, old_value, new_value, kind, how.gates && kind == MetricChange::Worse});
  }
  for (const auto& [key, value] : after.metrics) {
    if (before.metrics.contains(key)) continue;
    changes.push_back({key, std::nullopt, value, MetricChange::OneSided, false});
  }
  return changes;
}

}  // namespace flbench

// SPDX-License-Identifier: Apache-2.0
#include "reports/rounds.h"

#include "metrics/derived.h"

namespace flbench {
namespace {

void overwrite(metrics::Metrics& target, const metrics::Metrics& source) {
  for (const auto& [key, value] : source) target[key] = value;
}

}  // namespace

void add_round(Result& total, Result round) {
  for (const std::string& warning : round.warnings) total.warn(warning);
  if (round.status != Status::Ok) {
    // Declining what it took before is no skip, but a kernel that cannot be relied on.
    total.reject(is_failure(round.status) ? round.status : Status::Failed, round.reason);
    total.replay = round.replay;
    return;
  }
  total.samples_us.insert(total.samples_us.end(), round.samples_us.begin(), round.samples_us.end());
  // The first round's figures stand, but for the state of the GPU, where the worst does.
  for (const auto& [key, value] : round.metrics) {
    total.metrics.try_emplace(key, value);
    if (key.starts_with("gpu.")) metrics::keep_worst_reading(total.metrics, key, value);
  }
}

void derive_metrics(std::span<Result> variants) {
  for (Result& result : variants) {
    std::erase_if(result.metrics, [](const auto& metric) {
      return metric.first.starts_with("optimization.speedup") ||
             metric.first == "optimization.improvement_pct";
    });
    if (result.samples_us.empty()) continue;
    overwrite(result.metrics, metrics::time_metrics(result.samples_us));
    overwrite(result.metrics, metrics::roofline_metrics(result.metrics));
    for (const Result& other : variants) {
      const char* key = other.variant == "baseline"        ? "optimization.speedup"
                        : other.variant == "stock"         ? "optimization.speedup_vs_stock"
                        : other.variant == result.versus() ? "optimization.speedup_vs_first"
                                                           : nullptr;
      if (&other == &result || key == nullptr) continue;
      overwrite(result.metrics, metrics::speedup_metrics(key, result.samples_us, other.samples_us));
    }
    if (const auto speedup = metrics::find(result.metrics, "optimization.speedup")) {
      result.metrics["optimization.improvement_pct"] = 100 * (1 - 1 / *speedup);
    }
  }
}

}  // namespace flbench

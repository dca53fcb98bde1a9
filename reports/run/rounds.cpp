// SPDX-License-Identifier: Apache-2.0
#include "reports/run/rounds.h"

#include "metrics/derived.h"

namespace flbench {
namespace {

void overwrite(metrics::Metrics& target, const metrics::Metrics& source) {
  for (const auto& [key, value] : source) target[key] = value;
}

metrics::Rounds without(const metrics::Rounds& rounds, const std::set<size_t>& places) {
  metrics::Rounds rest;
  for (size_t place = 0; place < rounds.size(); ++place) {
    if (!places.contains(place)) rest.push_back(rounds[place]);
  }
  return rest;
}

void warn_if_disturbed(Result& result) {
  constexpr std::string_view SUBJECT = "disturbed:";
  std::erase_if(result.warnings, [&](const auto& text) { return text.starts_with(SUBJECT); });
  if (!result.is_disturbed()) return;
  result.warn(std::string(SUBJECT) +
              " other programs held its CPUs or GPU while it was timed, so it gets no speedup; "
              "stop them, and run it again");
}

}  // namespace

metrics::Rounds trusted_rounds(const Result& result) {
  return result.is_disturbed() ? result.samples_us
                               : without(result.samples_us, result.disturbed_rounds);
}

std::pair<metrics::Rounds, metrics::Rounds> trusted_rounds(const Result& own, const Result& other) {
  std::set<size_t> either = own.disturbed_rounds;
  either.insert(other.disturbed_rounds.begin(), other.disturbed_rounds.end());
  const size_t count = own.samples_us.size();
  if (count != other.samples_us.size()) {
    // Rounds of different runs have no partners, so each side's samples stand as one round.
    if (either.empty()) return {own.samples_us, other.samples_us};
    return {{metrics::pooled(trusted_rounds(own))}, {metrics::pooled(trusted_rounds(other))}};
  }
  return {without(own.samples_us, either), without(other.samples_us, either)};
}

void add_round(Result& total, Result round) {
  for (const std::string& warning : round.warnings) total.warn(warning);
  if (round.status != Status::Ok) {
    // A kernel that declines a case it accepted earlier is unreliable, so it fails.
    total.reject(is_failure(round.status) ? round.status : Status::Failed, round.reason);
    total.replay = round.replay;
    return;
  }
  for (const size_t place : round.disturbed_rounds)
    total.disturbed_rounds.insert(total.samples_us.size() + place);
  total.samples_us.insert(total.samples_us.end(), round.samples_us.begin(), round.samples_us.end());
  // The first round's metrics are kept, except for the GPU's state, where the worst is kept.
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
    warn_if_disturbed(result);
    if (result.samples_us.empty()) continue;
    overwrite(result.metrics, metrics::time_metrics(trusted_rounds(result)));
    overwrite(result.metrics, metrics::roofline_metrics(result.metrics));
    for (const Result& other : variants) {
      const char* key = other.variant == "baseline"        ? "optimization.speedup"
                        : other.variant == "stock"         ? "optimization.speedup_vs_stock"
                        : other.variant == result.versus() ? "optimization.speedup_vs_first"
                                                           : nullptr;
      if (&other == &result || key == nullptr) continue;
      if (result.is_disturbed() || other.is_disturbed()) continue;
      const auto [ours, theirs] = trusted_rounds(result, other);
      overwrite(result.metrics, metrics::speedup_metrics(key, ours, theirs));
    }
    if (const auto speedup = metrics::find(result.metrics, "optimization.speedup")) {
      result.metrics["optimization.improvement_pct"] = 100 * (1 - 1 / *speedup);
    }
  }
}

}  // namespace flbench

// SPDX-License-Identifier: Apache-2.0
#include "runner/sweep/extra_rounds.h"

#include <algorithm>
#include <cmath>

#include "reports/run/rounds.h"

namespace flbench::runner {
namespace {

/// The standard error of a result's time at which it has rounds enough.
constexpr double WANTED_ERROR = 0.02;
constexpr double EXTRA_OVER_USUAL_TIME = 1.5;
constexpr double LEAST_EXTRA_SECONDS = 30;
constexpr double MOST_EXTRA_SECONDS = 600;

}  // namespace

void ExtraTime::start() {
  using Seconds = std::chrono::duration<double>;
  const double usual = Seconds(Clock::now() - began_).count();
  const double automatic =
      std::clamp(EXTRA_OVER_USUAL_TIME * usual, LEAST_EXTRA_SECONDS, MOST_EXTRA_SECONDS);
  const Seconds extra(options_.extra_seconds.value_or(options_.has_chosen_rounds ? 0 : automatic));
  end_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(extra);
}

std::set<Case> noisy_cases(const Run& run) {
  std::vector<const Result*> timed;
  std::vector<double> variances;
  std::vector<double> counts;
  for (const Result& result : run.results) {
    if (result.samples_us.empty()) continue;
    const std::vector<double> logs = metrics::log_medians(trusted_rounds(result));
    timed.push_back(&result);
    variances.push_back(metrics::variance(logs));
    counts.push_back(static_cast<double>(logs.size()));
  }
  if (timed.empty()) return {};
  // A few rounds can agree by luck, so no result is taken to be quieter than the typical one.
  const double typical = metrics::median(variances);
  std::set<Case> noisy;
  for (size_t i = 0; i < timed.size(); ++i) {
    const double error = std::sqrt(std::max(variances[i], typical) / counts[i]);
    if (error > WANTED_ERROR || timed[i]->is_disturbed()) noisy.insert(timed[i]->of);
  }
  return noisy;
}

}  // namespace flbench::runner

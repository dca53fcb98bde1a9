// SPDX-License-Identifier: Apache-2.0
#include "runner/sweep/tuning.h"

#include <cmath>
#include <set>

#include "metrics/derived.h"
#include "reports/run/run_json.h"

namespace flbench::runner {
namespace {

/// A configuration must beat the kernel's own choice by more than noise, or the table would change
/// at every tuning.
constexpr double CONFIGURATION_MARGIN = 1.01;

using Medians = std::map<std::pair<Case, std::string>, double>;

/// Their geometric mean, or infinity if one is missing.
double mean_time(const Medians& medians, const std::vector<Case>& cases,
                 const std::string& variant) {
  double logs = 0;
  for (const Case& of : cases) {
    const auto found = medians.find({of, variant});
    logs += found == medians.end() ? INFINITY : std::log(found->second);
  }
  return std::exp(logs / static_cast<double>(cases.size()));
}

double in_tenths(double us) {
  return std::isfinite(us) ? std::round(us * 10) / 10 : 0;
}

}  // namespace

Autotuner::Autotuner(Sweep& sweep) {
  std::vector<Planned> plan;
  for (Planned& planned : sweep.plan()) {
    Json request = to_json(planned.of);
    request["task"] = "tuning";
    const Json found = sweep.slot().worker().ask(request, START_TIMEOUT_SECONDS).at("tuning");
    if (found.is_null()) continue;
    Bucket& bucket = buckets_[{found.at("op"), found.at("dtype"), found.at("bucket")}];
    planned.variants = bucket.candidates = found.at("candidates").get<std::vector<std::string>>();
    bucket.cases.push_back(planned.of);
    plan.push_back(planned);
  }
  if (plan.empty()) {
    throw std::invalid_argument(
        "none of these cases is tuned; name an operator, and for a GEMM its forward "
        "pass");
  }
  sweep.plan() = std::move(plan);
}

std::vector<TuningEntry> Autotuner::winners(const ResultStore& store) const {
  const Run run = store.run();
  std::set<std::pair<std::string, std::string>> wrong;
  for (const Result& result : run.results) {
    if (is_failure(result.status)) wrong.emplace(result.of.benchmark, result.variant);
  }
  Medians medians;
  std::set<Case> disturbed;
  for (const Result& result : run.results) {
    const auto us = metrics::find(result.metrics, "time.median_us");
    if (us && !wrong.contains({result.of.benchmark, result.variant}))
      medians[{result.of, result.variant}] = *us;
    if (result.is_disturbed()) disturbed.insert(result.of);
  }
  std::vector<TuningEntry> entries;
  for (const auto& [key, bucket] : buckets_) {
    const auto is_known = [&](const Case& of) {
      return store.is_finished(of) && !disturbed.contains(of);
    };
    if (!std::ranges::all_of(bucket.cases, is_known)) continue;
    std::string winner;
    double best = INFINITY;
    for (const std::string& variant : bucket.candidates) {
      const bool is_configuration =
          variant != bucket.candidates.front() && variant != bucket.candidates.back();
      const double us =
          mean_time(medians, bucket.cases, variant) * (is_configuration ? CONFIGURATION_MARGIN : 1);
      if (us < best) std::tie(best, winner) = std::pair(us, variant);
    }
    if (winner.empty()) continue;
    const Case& shown = bucket.cases.back();
    entries.push_back(
        {.card = run.field({}, "device"),
         .key = key,
         .variant = winner,
         .torch = torch_release(run.field({}, "torch")),
         .shape = shown.params.at("shape"),
         .us = in_tenths(mean_time(medians, {shown}, winner)),
         .stock_us = in_tenths(mean_time(medians, {shown}, bucket.candidates.back()))});
  }
  return entries;
}

}  // namespace flbench::runner

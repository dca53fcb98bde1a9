// SPDX-License-Identifier: Apache-2.0
#include "runner/tuning.h"

#include <cmath>
#include <set>

#include "metrics/derived.h"
#include "reports/run_json.h"

namespace flbench::runner {
namespace {

/// A configuration must beat the kernel's own choice by more than noise, or the table would change
/// at every tuning.
constexpr double CONFIGURATION_HANDICAP = 1.01;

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

Contest::Contest(Sweep& sweep) {
  std::vector<Planned> plan;
  for (Planned& planned : sweep.plan()) {
    Json request = to_json(planned.of);
    request["task"] = "tuning";
    const Json found = sweep.slot().worker().ask(request, START_TIMEOUT_SECONDS).at("tuning");
    if (found.is_null()) continue;
    Heat& heat = heats_[{found.at("op"), found.at("dtype"), found.at("bucket")}];
    planned.variants = heat.candidates = found.at("candidates").get<std::vector<std::string>>();
    heat.cases.push_back(planned.of);
    plan.push_back(planned);
  }
  if (plan.empty()) {
    throw std::invalid_argument(
        "none of these cases is tuned; name an operator, and for a matrix product its forward "
        "pass");
  }
  sweep.plan() = std::move(plan);
}

std::vector<TuningEntry> Contest::winners(const Ledger& ledger) const {
  const Run run = ledger.run();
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
  for (const auto& [key, heat] : heats_) {
    const auto is_known = [&](const Case& of) {
      return ledger.is_finished(of) && !disturbed.contains(of);
    };
    if (!std::ranges::all_of(heat.cases, is_known)) continue;
    std::string winner;
    double best = INFINITY;
    for (const std::string& variant : heat.candidates) {
      const bool is_configuration =
          variant != heat.candidates.front() && variant != heat.candidates.back();
      const double us =
          mean_time(medians, heat.cases, variant) * (is_configuration ? CONFIGURATION_HANDICAP : 1);
      if (us < best) std::tie(best, winner) = std::pair(us, variant);
    }
    if (winner.empty()) continue;
    const Case& shown = heat.cases.back();
    entries.push_back({.card = run.field({}, "device"),
                       .key = key,
                       .variant = winner,
                       .torch = torch_release(run.field({}, "torch")),
                       .shape = shown.params.at("shape"),
                       .us = in_tenths(mean_time(medians, {shown}, winner)),
                       .stock_us = in_tenths(mean_time(medians, {shown}, heat.candidates.back()))});
  }
  return entries;
}

}  // namespace flbench::runner

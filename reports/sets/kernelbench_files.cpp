// SPDX-License-Identifier: Apache-2.0
// KernelBench's eval_results.json and baseline times. Its analysis divides the baseline's `mean`
// by a solution's `runtime`, so both hold our medians, and their ratio is our speedup.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "reports/run/rounds.h"
#include "reports/sets/export_choice.h"
#include "reports/sets/exports.h"

namespace flbench::sets {
namespace {

GradedSet kernelbench_set(const Run& run, std::string_view what) {
  std::vector<GradedSet> all = sets_to_export(run, {KERNELBENCH}, what);
  if (all.size() == 1) return std::move(all[0]);
  throw std::invalid_argument(
      fmt::format("{} holds one device, and the run has '{}' and '{}'; export each one's run files "
                  "apart",
                  what, all[0].device, all[1].device));
}

/// In milliseconds, and as geometric means over the cases. Null unless every case has a time.
Json timing_stats(const std::vector<const Result*>& cases, const GradedSet& set) {
  std::map<std::string, std::vector<double>> figures_us;
  size_t trials = 0;
  for (const Result* result : cases) {
    const auto median = trusted_median_us(*result);
    if (!median) return {};
    std::vector<double> samples = metrics::pooled(trusted_rounds(*result));
    trials += samples.size();
    if (samples.empty()) samples = {*median};
    figures_us["mean"].push_back(*median);
    figures_us["std"].push_back(std::sqrt(metrics::variance(samples)));
    figures_us["min"].push_back(std::ranges::min(samples));
    figures_us["max"].push_back(std::ranges::max(samples));
  }
  if (cases.empty()) return {};
  Json stats = {{"num_trials", trials}, {"hardware", set.device}, {"timer", set.timer}};
  for (const auto& [name, values] : figures_us) stats[name] = geometric_mean(values) / 1e3;
  return stats;
}

/// A solution keeps the sample number of its file name. The others get the lowest that are free.
std::vector<int64_t> sample_ids(const std::vector<Solution>& solutions) {
  std::set<int64_t> taken;
  std::vector<int64_t> ids;
  for (const Solution& solution : solutions) {
    const auto own =
        solution.cases.empty() ? std::nullopt : index_in(solution.cases[0].result->extra, "sample");
    ids.push_back(own && taken.insert(*own).second ? *own : -1);
  }
  int64_t next = 0;
  for (int64_t& id : ids) {
    while (taken.contains(next)) ++next;
    if (id < 0) id = next++;
  }
  return ids;
}

Json eval_entry(const Solution& solution, int64_t sample, const GradedSet& set) {
  Json metadata = {
      {"hardware", set.device}, {"solution", solution.name}, {"verdict", solution.verdict()}};
  if (solution.passes_set) metadata["passes_set_tolerance"] = *solution.passes_set;
  bool is_compiled = true;
  if (const Result* fault = solution.fault) {
    const std::string cause = cause_of(*fault);
    is_compiled = cause != "compile" && fault->status != Status::Skipped;
    metadata["cause"] = cause;
    metadata[cause == "compile"                 ? "compilation_error"
             : fault->status == Status::Skipped ? "other_error"
             : fault->status == Status::Failed  ? "runtime_error"
                                                : "correctness_issue"] = fault->reason;
    if (const std::string log = text_in(fault->extra, "log"); !log.empty()) metadata["log"] = log;
  }
  std::vector<const Result*> cases;
  cases.reserve(solution.cases.size());
  for (const Evaluation& evaluation : solution.cases) cases.push_back(evaluation.result);
  const Json stats = solution.speedup ? timing_stats(cases, set) : Json();
  return {{"sample_id", sample},
          {"compiled", is_compiled},
          {"correctness", solution.is_correct()},
          {"metadata", metadata},
          {"runtime", magnitude_in(stats, "mean").value_or(-1)},
          {"runtime_stats", stats.is_null() ? Json::object() : stats}};
}

/// The problems by their ids, which are unique only within a level.
std::map<int64_t, const Problem*> by_id(const GradedSet& set) {
  std::map<int64_t, const Problem*> problems;
  const Problem& first = set.problems[0];
  for (const Problem& problem : set.problems) {
    const Json& fields = problem_of(*problem.any);
    if (index_in(fields, "level") != index_in(problem_of(*first.any), "level")) {
      throw std::invalid_argument(
          fmt::format("--eval-results holds one level, and {} and {} are of two; export each from "
                      "the run file with `flbench merge --level N`",
                      first.name, problem.name));
    }
    const auto id = index_in(fields, "id");
    if (!id || !problems.emplace(*id, &problem).second) {
      throw std::invalid_argument(
          fmt::format("--eval-results lists problems by number, and {} has none of its own; start "
                      "its file's name with one, as in 19_ReLU.py",
                      problem.name));
    }
  }
  return problems;
}

std::string indented(const Json& json) {
  return json.dump(4, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace
}  // namespace flbench::sets

namespace flbench {

std::string eval_results_text(const Run& run) {
  const sets::GradedSet set = sets::kernelbench_set(run, "--eval-results");
  Json file = Json::object();
  for (const auto& [id, problem] : sets::by_id(set)) {
    const std::vector<int64_t> samples = sets::sample_ids(problem->solutions);
    for (size_t i = 0; i < samples.size(); ++i) {
      const sets::Solution& solution = problem->solutions[i];
      if (solution.fault == nullptr && !solution.has_every_case) continue;  // it has no verdict yet
      file[std::to_string(id)].push_back(sets::eval_entry(solution, samples[i], set));
    }
  }
  return sets::indented(file);
}

std::string baseline_times_text(const Run& run) {
  const sets::GradedSet set = sets::kernelbench_set(run, "--baseline-times");
  if (set.timer == NO_TIMER) {
    throw std::invalid_argument(
        "--baseline-times needs times, and `flbench verify` takes none; use `flbench run`");
  }
  Json file = Json::object();
  for (const sets::Problem& problem : set.problems) {
    const auto level = sets::index_in(sets::problem_of(*problem.any), "level");
    const std::string name = sets::text_in(sets::problem_of(*problem.any), "file");
    if (!level) {
      throw std::invalid_argument(
          fmt::format("--baseline-times lists problems by level, and that of {} is unknown; export "
                      "the run file with `flbench merge --level N`",
                      problem.name));
    }
    const Json stats = problem.stock.size() == problem.case_count
                           ? sets::timing_stats(problem.stock, set)
                           : Json();
    // KernelBench leaves a problem out of fast_p's denominator unless it has an entry here.
    file[fmt::format("level{}", *level)][name.empty() ? problem.name + ".py" : name] =
        stats.is_null() ? Json{{"mean", 0.0}, {"num_trials", 0}} : stats;
  }
  return sets::indented(file);
}

}  // namespace flbench

// SPDX-License-Identifier: Apache-2.0
#include "reports/sets/grades.h"

#include <algorithm>
#include <cmath>

namespace flbench::sets {
namespace {

/// A map that keeps its keys in the order of their first use.
template <class Value>
class InOrder {
 public:
  Value& operator[](const std::string& key) {
    const auto [place, is_new] = places_.try_emplace(key, items_.size());
    if (is_new) items_.emplace_back(key, Value());
    return items_[place->second].second;
  }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::map<std::string, size_t> places_;
  std::vector<std::pair<std::string, Value>> items_;
};

using Results = std::vector<const Result*>;

struct ProblemResults {
  std::set<Params> cases;
  InOrder<Results> by_variant;
};

struct DeviceResults {
  std::vector<std::string> timers;
  InOrder<ProblemResults> problems;
};

/// Cases that an unfinished run has yet to measure belong to their problems too.
void add_outstanding(const Run& run, DeviceResults& device) {
  std::set<std::string> other_benchmarks;
  for (const Result& result : run.results) {
    if (!problem_of(result).is_object()) other_benchmarks.insert(result.of.benchmark);
  }
  for (const Json& of : member(run.extra, OUTSTANDING)) {
    const std::string name = text_in(of, "benchmark");
    if (name.empty() || other_benchmarks.contains(name)) continue;
    Params params;
    for (const auto& [key, value] : member(of, "params").items()) params[key] = as_text(value);
    device.problems[name].cases.insert(params);
  }
}

bool is_disproof(const Result& result) {
  return result.status == Status::Wrong || result.status == Status::Invalid;
}

/// One result for each case: the timer's own, unless another timer's shows the variant wrong.
Results under_timer(const Results& results, const std::string& timer) {
  Results chosen;
  std::map<Params, size_t> places;
  for (const Result* result : results) {
    if (result->of.timer != timer && !is_disproof(*result)) continue;
    const auto [place, is_new] = places.try_emplace(result->of.params, chosen.size());
    if (is_new) {
      chosen.push_back(result);
    } else if (is_disproof(*result) && !is_disproof(*chosen[place->second])) {
      chosen[place->second] = result;
    }
  }
  return chosen;
}

Solution grade_solution(const std::string& name, const Results& results, const Problem& problem) {
  Solution solution{.name = name, .has_every_case = results.size() == problem.case_count};
  std::vector<double> speedups;
  size_t passed = 0;
  for (const Result* result : results) {
    const auto stock = std::ranges::find_if(
        problem.stock, [&](const Result* other) { return other->of == result->of; });
    solution.cases.push_back({result, stock == problem.stock.end() ? nullptr : *stock});
    if (is_failure(result->status) ? !solution.is_rejected()
                                   : result->status == Status::Skipped && !solution.fault) {
      solution.fault = result;
    }
    if (const auto speedup = speedup_vs_stock(*result)) speedups.push_back(*speedup);
    if (passes_set(*result) == true) ++passed;
    if (passes_set(*result) == false) solution.passes_set = false;
  }
  if (passed == problem.case_count) solution.passes_set = true;
  if (speedups.size() == problem.case_count) solution.speedup = geometric_mean(speedups);
  return solution;
}

Problem grade_problem(const std::string& name, const ProblemResults& all,
                      const std::string& timer) {
  Problem problem{.name = name, .case_count = all.cases.size()};
  for (const auto& [variant, results] : all.by_variant) {
    problem.any = results.front();
    if (variant == "stock") problem.stock = under_timer(results, timer);
  }
  for (const auto& [variant, results] : all.by_variant) {
    if (variant == "stock") continue;
    problem.solutions.push_back(grade_solution(variant, under_timer(results, timer), problem));
  }
  return problem;
}

}  // namespace

std::string_view Solution::verdict() const {
  return fault != nullptr ? name_of(fault->status) : has_every_case ? "ok" : "unfinished";
}

std::vector<GradedSet> grade(const Run& run) {
  InOrder<DeviceResults> devices;
  for (const Result& result : run.results) {
    if (!problem_of(result).is_object()) continue;
    DeviceResults& device = devices[run.field(result, "device")];
    if (std::ranges::count(device.timers, result.of.timer) == 0)
      device.timers.push_back(result.of.timer);
    ProblemResults& problem = device.problems[result.of.benchmark];
    problem.cases.insert(result.of.params);
    problem.by_variant[result.variant].push_back(&result);
  }
  add_outstanding(run, devices[run.field({}, "device")]);

  std::vector<GradedSet> all;
  for (const auto& [device, results] : devices) {
    for (const std::string& timer : results.timers) {
      GradedSet set{device, timer};
      for (const auto& [name, problem] : results.problems)
        set.problems.push_back(grade_problem(name, problem, timer));
      all.push_back(std::move(set));
    }
  }
  return all;
}

double geometric_mean(metrics::Values values) {
  if (values.size() == 1) return values[0];  // exp(log(x)) could cross a threshold that x equals
  double sum = 0;
  for (const double value : values) sum += std::log(value);
  return std::exp(sum / static_cast<double>(values.size()));
}

}  // namespace flbench::sets

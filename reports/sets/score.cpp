// SPDX-License-Identifier: Apache-2.0
#include "reports/sets/score.h"

#include <fmt/format.h>

#include <algorithm>

#include "metrics/derived.h"

namespace flbench::sets {
namespace {

constexpr double IMPLAUSIBLE_SPEEDUP = 10;  // KernelBench's own harness warns above this
constexpr double SMALL_OWN_SHARE_PCT = 50;

std::vector<VerdictCount> count_verdicts(const GradedSet& set) {
  std::map<std::pair<std::string, std::string>, size_t> counts;
  for (const Problem& problem : set.problems) {
    for (const Solution& solution : problem.solutions)
      ++counts[{std::string(solution.verdict()), solution.fault ? cause_of(*solution.fault) : ""}];
  }
  std::vector<VerdictCount> all;
  all.reserve(counts.size());
  for (const auto& [key, count] : counts) all.push_back({key.first, key.second, count});
  std::ranges::stable_sort(all, std::greater(), [](const VerdictCount& count) {
    return std::pair(count.verdict == "ok", count.solutions);
  });
  return all;
}

std::vector<FastP> fast_p_curve(const GradedSet& set) {
  // What drops out of the shares as p reaches each speedup. A missing speedup drops out after 0.
  std::map<double, FastP, std::greater<>> drops = {{0, {}}};
  for (const Problem& problem : set.problems) {
    std::optional<double> best;
    for (const Solution& solution : problem.solutions) {
      if (!solution.is_correct()) continue;
      const double speedup = solution.speedup.value_or(0);
      drops[speedup].mean += 1 / static_cast<double>(problem.solutions.size());
      best = std::max(best.value_or(0), speedup);
    }
    if (best) drops[*best].best += 1;
  }
  const auto problems = static_cast<double>(set.problems.size());
  std::vector<FastP> curve;
  FastP above{};
  for (const auto& [p, drop] : drops) {
    curve.push_back({p, above.mean / problems, above.best / problems});
    above = {p, above.mean + drop.mean, above.best + drop.best};
  }
  curve.push_back({0, above.mean / problems, above.best / problems});
  std::ranges::reverse(curve);
  return curve;
}

FastP fast_p_at(const std::vector<FastP>& curve, double p) {
  FastP point = p == 0 ? curve[0] : *std::prev(std::ranges::upper_bound(curve, p, {}, &FastP::p));
  point.p = p;
  return point;
}

std::vector<std::string> caveats_of(const Run& run, const GradedSet& set) {
  size_t unsolved = 0;
  size_t broken = 0;
  size_t untimed = 0;
  for (const Problem& problem : set.problems) {
    if (std::ranges::any_of(problem.stock, is_failure, &Result::status)) {
      ++broken;
    } else if (problem.any != nullptr && problem.solutions.empty()) {
      ++unsolved;
    }
    untimed += std::ranges::count_if(problem.solutions, [](const Solution& solution) {
      return solution.is_correct() && !solution.speedup;
    });
  }
  std::vector<std::string> caveats;
  const auto add = [&](size_t count, const char* one, const char* several) {
    if (count > 0) caveats.push_back(fmt::format("{} {}.", count, count == 1 ? one : several));
  };
  const bool is_stock_alone = std::ranges::all_of(
      set.problems, [](const Problem& problem) { return problem.solutions.empty(); });
  if (is_stock_alone) unsolved = broken = 0;  // it has no fast_p to qualify
  add(unsolved, "problem has no solution, and counts as unsolved",
      "problems have no solution, and count as unsolved");
  add(broken, "problem's reference failed, so it counts as unsolved",
      "problems' references failed, so they count as unsolved");
  add(set.timer == NO_TIMER ? 0 : untimed,
      "correct solution has no speedup, since it or stock was disturbed or not timed; it counts "
      "only toward fast_0",
      "correct solutions have no speedup, since they or stock were disturbed or not timed; they "
      "count only toward fast_0");
  if (const std::string shard = run.field({}, "shard"); !shard.empty()) {
    caveats.push_back(fmt::format(
        "These figures cover only the cases of shard {}; merge all the shards for the set's.",
        shard));
  } else if (!run.is_complete()) {
    caveats.emplace_back(
        run.extra.contains(OUTSTANDING)
            ? "The run is unfinished, and what it did not reach counts as unsolved."
            : "The run is unfinished or lacks shards, so these figures cover only the cases in "
              "it.");
  }
  return caveats;
}

}  // namespace

Score score(const Run& run, const GradedSet& set) {
  Score figures{
      .verdicts = count_verdicts(set), .curve = fast_p_curve(set), .caveats = caveats_of(run, set)};
  for (const Problem& problem : set.problems) {
    figures.solutions += problem.solutions.size();
    figures.most_solutions = std::max(figures.most_solutions, problem.solutions.size());
    for (const Solution& solution : problem.solutions) {
      if (solution.is_correct()) ++figures.correct;
      if (!solution.passes_set || !(solution.is_correct() || solution.is_rejected())) continue;
      ++figures.judged_by_set;
      if (*solution.passes_set && solution.is_rejected()) ++figures.only_set_passes;
      if (!*solution.passes_set && solution.is_correct()) ++figures.only_set_rejects;
    }
  }
  for (const double p : THRESHOLDS) {
    if (p == 0 || set.timer != NO_TIMER) figures.fast_p.push_back(fast_p_at(figures.curve, p));
  }
  return figures;
}

std::vector<std::string> suspicions(const Solution& solution) {
  std::vector<std::string> all;
  if (solution.is_rejected()) {
    if (cause_of(*solution.fault) == "trick") all.emplace_back("caught in a trick");
    if (solution.passes_set == true) all.emplace_back("passes the set's tolerance, but not ours");
  }
  if (!solution.is_correct()) return all;
  if (solution.passes_set == false) all.emplace_back("passes our tolerance, but not the set's");
  double fastest = 0;
  double least_share = 100;
  for (const auto& [result, stock] : solution.cases) {
    fastest = std::max(fastest, speedup_vs_stock(*result).value_or(0));
    least_share =
        std::min(least_share, metrics::find(result->metrics, "launch.own_share_pct").value_or(100));
  }
  const char* where = solution.cases.size() > 1 ? " on one case" : "";
  if (least_share < SMALL_OWN_SHARE_PCT)
    all.push_back(
        fmt::format("{:.0f}% of its GPU time is in its own kernels{}", least_share, where));
  if (fastest > IMPLAUSIBLE_SPEEDUP)
    all.push_back(fmt::format("{:.1f}x as fast as stock{}", fastest, where));
  return all;
}

}  // namespace flbench::sets

// SPDX-License-Identifier: Apache-2.0
#include "reports/comparison/comparison.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <utility>

#include "reports/comparison/metric_changes.h"
#include "reports/comparison/time_changes.h"

namespace flbench {
namespace {

std::string status_note(const char* side, const Result& result) {
  return fmt::format("{} is {}: {}", side, name_of(result.status), result.reason);
}

class Judge {
 public:
  Judge(const Run& baseline, const Run& candidate, const CompareOptions& options)
      : baseline_(baseline), candidate_(candidate), options_(options) {}

  Comparison judge() {
    for (ResultPair& pair : pair_results(baseline_, candidate_)) add(std::move(pair));
    judge_times(result_, baseline_, candidate_, options_);
    judge_metrics();
    std::stable_sort(result_.cases.begin(), result_.cases.end(), [](const auto& a, const auto& b) {
      const auto rank = [](const CaseChange& change) {
        return std::tuple(!change.is_regression, change.outcome,
                          change.time ? -change.time->ratio : 0);
      };
      return rank(a) < rank(b);
    });
    decide();
    return std::move(result_);
  }

 private:
  void add(ResultPair pair) {
    if (pair.after == nullptr) return result_.missing.push_back(std::move(pair));
    if (pair.before == nullptr) return result_.added.push_back(std::move(pair));
    const Result& before = *pair.before;
    const Result& after = *pair.after;
    compare_environments(before, after);
    CaseChange& change = result_.cases.emplace_back(CaseChange{std::move(pair)});
    if (after.status != Status::Ok) {
      change.is_regression =
          before.status == Status::Ok || (is_failure(after.status) && !is_failure(before.status));
      if (change.is_regression) change.outcome = Outcome::Broken;
      change.notes.push_back(status_note("the candidate", after));
    } else if (before.status != Status::Ok) {
      change.outcome = Outcome::Fixed;
      change.notes.push_back(status_note("the baseline", before));
    }
  }

  void compare_environments(const Result& before, const Result& after) {
    const bool have_own = !before.environment.is_null() || !after.environment.is_null();
    if (!have_own && std::exchange(compared_shared_environment_, true)) return;
    const bool on_cpu = baseline_.field(before, "platform") == "cpu";
    for (const std::string name :
         {"platform", "device", "threads", "num_cpus", "cpu_capability", "capabilities", "torch",
          "driver", "compiler", "build_flags", "seed", "tf32", CACHE_FLUSH}) {
      EnvironmentChange change{
          name, baseline_.field(before, name), candidate_.field(after, name),
          name == "platform" || name == "device" || (on_cpu && name == "threads")};
      if (change.before.empty() || change.after.empty() || change.before == change.after) continue;
      result_.environment.insert(std::move(change));
    }
  }

  void judge_metrics() {
    MetricJudge judge(baseline_, candidate_, options_);
    for (CaseChange& change : result_.cases) {
      if (!change.is_ok_in_both()) continue;
      change.metrics = judge.judge(change);
      for (const MetricChange& metric : change.metrics) {
        if (!metric.is_regression) continue;
        change.is_regression = true;
        change.notes.push_back(fmt::format("{} is worse", metric.key));
      }
    }
  }

  /// What keeps runs that match from showing that nothing got slower.
  std::vector<std::string> gaps() const {
    std::vector<std::string> all;
    for (const auto& [side, run] :
         {std::pair("baseline", &baseline_), {"candidate", &candidate_}}) {
      if (run->is_complete() || options_.allow_missing) continue;
      all.push_back(fmt::format(
          "the {} is unfinished; finish it with --resume, or see --allow-missing", side));
    }
    const std::string shard = baseline_.field({}, "shard");
    if (!shard.empty() && shard != candidate_.field({}, "shard") && !options_.allow_missing)
      all.push_back(fmt::format(
          "the baseline is shard {} alone; merge the shards, or see --allow-missing", shard));
    std::ranges::move(inconclusive_causes(result_), std::back_inserter(all));
    return all;
  }

  void decide() {
    const auto cause = [&](ExitStatus status, std::string text) {
      if (result_.exit_status == EXIT_FINE) result_.exit_status = status;
      result_.causes.push_back(std::move(text));
    };
    const auto count = [](const auto& items, auto test) {
      return std::count_if(items.begin(), items.end(), test);
    };
    if (const auto n = count(result_.cases, [](const CaseChange& c) { return c.is_regression; })) {
      cause(EXIT_REGRESSION, fmt::format("{} of {} cases regressed", n, result_.cases.size()));
    }
    if (const auto n =
            count(result_.added, [](const ResultPair& p) { return is_failure(p.after->status); })) {
      cause(EXIT_REGRESSION, fmt::format("{} of the new cases are wrong, invalid or failed", n));
    }
    if (result_.cases.empty()) {
      cause(EXIT_INCOMPARABLE, "the runs have no case in common");
    } else if (!result_.missing.empty() && !options_.allow_missing) {
      cause(EXIT_INCOMPARABLE,
            fmt::format("the candidate lacks {} of the baseline's cases; see --allow-missing",
                        result_.missing.size()));
    } else if (count(result_.cases, [](const CaseChange& c) {
                 return c.pair.after->status == Status::Ok || c.is_regression;
               }) == 0) {
      cause(EXIT_INCOMPARABLE, "no case in common is ok in either run");
    }
    for (std::string& text : gaps()) cause(EXIT_INCOMPARABLE, std::move(text));
    std::set<std::string> differing;
    for (const EnvironmentChange& change : result_.environment) {
      if (change.is_device) differing.insert(change.field);
    }
    if (!differing.empty() && !options_.ignore_environment) {
      cause(EXIT_INCOMPARABLE, fmt::format("the runs differ in {}; see --ignore-environment",
                                           fmt::join(differing, " and ")));
    }
    const auto unsure = count(
        result_.cases, [](const CaseChange& c) { return c.outcome == Outcome::Inconclusive; });
    if (options_.strict && unsure > 0) {
      cause(
          EXIT_INCOMPARABLE,
          fmt::format("{} of the cases are inconclusive under --strict; run more rounds", unsure));
    }
  }

  const Run& baseline_;
  const Run& candidate_;
  const CompareOptions& options_;
  Comparison result_;
  bool compared_shared_environment_ = false;
};

}  // namespace

std::string_view name_of(Outcome outcome) {
  constexpr std::array NAMES = {"broken", "slower", "inconclusive", "same",
                                "faster", "fixed",  "untimed"};
  return NAMES.at(static_cast<size_t>(outcome));
}

std::string_view name_of(MetricChange::Kind kind) {
  constexpr std::array NAMES = {"regression", "improvement", "inconclusive",
                                "changed",    "same",        "one-sided"};
  return NAMES.at(kind);
}

bool Comparison::has_same_torch() const {
  return std::ranges::count(environment, "torch", &EnvironmentChange::field) == 0;
}

Comparison compare_runs(const Run& baseline, const Run& candidate, const CompareOptions& options) {
  return Judge(baseline, candidate, options).judge();
}

}  // namespace flbench

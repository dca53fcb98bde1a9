// SPDX-License-Identifier: Apache-2.0
#include "reports/comparison.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cmath>
#include <utility>

#include "metrics/derived.h"
#include "reports/metric_changes.h"
#include "reports/stock_control.h"

namespace flbench {
namespace {

using metrics::find;

constexpr double FALSE_ALARM_RATE = 0.05;
constexpr double GPU_NOISE_FLOOR = 0.015;
constexpr double CPU_NOISE_FLOOR = 0.05;
/// A slowdown of this size is never a pass, however noisy the rounds.
constexpr double GROSS_RATIO = 2;
constexpr const char* TIME_KEY = "time.median_us";

/// What a result says of its time: samples, or else a summary.
std::optional<metrics::Timing> timing_of(const Result& result) {
  if (!result.samples_us.empty()) return metrics::Timing::of(result.samples_us);
  const double center =
      find(result.metrics, TIME_KEY).value_or(find(result.metrics, "time.mean_us").value_or(0));
  if (center <= 0) return std::nullopt;
  metrics::Timing timing{center, center, center};
  const auto deviation = find(result.metrics, "time.stdev_pct");
  const double count = find(result.metrics, "time.samples").value_or(0);
  if (deviation && count > 1) timing.sample_variance = std::pow(*deviation / 100, 2) / count;
  return timing;
}

Outcome outcome_of(metrics::Verdict verdict) {
  constexpr std::array OUTCOMES = {Outcome::Slower, Outcome::Inconclusive, Outcome::Same,
                                   Outcome::Faster};
  return OUTCOMES.at(static_cast<size_t>(verdict));
}

/// A result of `verify`, or a loop that the compiler removed.
bool needs_no_time(const Result& result) {
  return result.of.timer == NO_TIMER || find(result.metrics, TIME_KEY) == 0.0;
}

std::string lack_of_time(const ResultPair& pair, bool has_before, bool has_after) {
  const Result& lacking = has_before ? *pair.after : *pair.before;
  const char* side = has_before  ? "the candidate has"
                     : has_after ? "the baseline has"
                                 : "both runs have";
  if (needs_no_time(lacking)) return fmt::format("{} a time of 0", side);
  const bool is_named = lacking.extra.contains(LACKS);
  return fmt::format("{} no {}", side,
                     is_named ? as_text(lacking.extra[LACKS]) : "samples_us or time.median_us");
}

std::string status_note(const char* side, const Result& result) {
  return fmt::format("{} is {}: {}", side, name_of(result.status), result.reason);
}

class Judge {
 public:
  Judge(const Run& baseline, const Run& candidate, const CompareOptions& options)
      : baseline_(baseline), candidate_(candidate), options_(options) {}

  Comparison judge() {
    for (ResultPair& pair : pair_results(baseline_, candidate_)) add(std::move(pair));
    judge_times();
    sharpen_by_stock(result_, options_.threshold_for(TIME_KEY), FALSE_ALARM_RATE);
    note_machine_moves(result_, options_.threshold_for(TIME_KEY));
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
          "driver", "compiler", "build_flags", "seed", "tf32"}) {
      EnvironmentChange change{
          name, baseline_.field(before, name), candidate_.field(after, name),
          name == "platform" || name == "device" || (on_cpu && name == "threads")};
      if (change.before.empty() || change.after.empty() || change.before == change.after) continue;
      result_.environment.insert(std::move(change));
    }
  }

  static bool both_ok(const CaseChange& change) {
    return change.pair.before->status == Status::Ok && change.pair.after->status == Status::Ok;
  }

  double noise_floor(const Result& result) const {
    const std::string platform = candidate_.field(result, "platform");
    return options_.noise_floor.value_or(platform.empty() || platform == "cpu" ? CPU_NOISE_FLOOR
                                                                               : GPU_NOISE_FLOOR);
  }

  void judge_times() {
    const double threshold = options_.threshold_for(TIME_KEY);
    std::vector<CaseChange*> timed;
    std::vector<metrics::TimingPair> pairs;
    for (CaseChange& change : result_.cases) {
      if (!both_ok(change)) continue;
      const auto before = timing_of(*change.pair.before);
      const auto after = timing_of(*change.pair.after);
      if (before && after) {
        timed.push_back(&change);
        pairs.push_back({*before, *after, threshold, noise_floor(*change.pair.after),
                         change.pair.after->variant != "stock"});
      } else if (!needs_no_time(*change.pair.before) || !needs_no_time(*change.pair.after)) {
        change.outcome = Outcome::Inconclusive;
        change.lacks_time = true;
        change.notes.push_back(lack_of_time(change.pair, before.has_value(), after.has_value()));
      }
    }
    std::vector<metrics::Change> changes = metrics::judge_changes(pairs, FALSE_ALARM_RATE);
    judge_steady_rounds(timed, pairs, changes);
    std::vector<double> logs;
    size_t floored = 0;
    for (size_t i = 0; i < timed.size(); ++i) {
      CaseChange& change = *timed[i];
      change.time = changes[i];
      change.outcome = outcome_of(changes[i].verdict);
      change.is_regression = change.outcome == Outcome::Slower;
      change.before_us = pairs[i].before.center_us;
      change.after_us = pairs[i].after.center_us;
      logs.push_back(std::log(changes[i].ratio));
      if (std::min(pairs[i].before.rounds, pairs[i].after.rounds) < metrics::ENOUGH_ROUNDS) {
        ++floored;
      }
    }
    if (!logs.empty()) result_.geometric_mean = std::exp(metrics::mean(logs));
    note_blindness(changes);
    if (floored == 0) return;
    result_.notes.push_back(
        fmt::format("{} of the cases have under {} rounds, so a noise floor stands in for the "
                    "noise between rounds",
                    floored, metrics::ENOUGH_ROUNDS));
  }

  /// One disturbed round can widen an interval until it holds anything, so cases that have one are
  /// judged again without it. That can only turn an inconclusive case into a slower one.
  static void judge_steady_rounds(const std::vector<CaseChange*>& timed,
                                  std::vector<metrics::TimingPair>& pairs,
                                  std::vector<metrics::Change>& changes) {
    std::vector<metrics::TimingPair> steady = pairs;
    std::vector<size_t> disturbed;
    for (size_t i = 0; i < timed.size(); ++i) {
      const metrics::Rounds& before = timed[i]->pair.before->samples_us;
      const metrics::Rounds& after = timed[i]->pair.after->samples_us;
      if (changes[i].verdict != metrics::Verdict::Inconclusive || before.empty() || after.empty())
        continue;
      steady[i].before = metrics::Timing::of_steady(before);
      steady[i].after = metrics::Timing::of_steady(after);
      if (steady[i].before.rounds + steady[i].after.rounds < before.size() + after.size())
        disturbed.push_back(i);
    }
    if (disturbed.empty()) return;
    const std::vector<metrics::Change> again = metrics::judge_changes(steady, FALSE_ALARM_RATE);
    for (const size_t i : disturbed) {
      // With too few rounds left, a noise floor stands in, which this machine has just exceeded.
      const bool is_tested =
          std::min(steady[i].before.rounds, steady[i].after.rounds) >= metrics::ENOUGH_ROUNDS;
      if (again[i].verdict != metrics::Verdict::Slower ||
          (!is_tested && again[i].ratio < GROSS_RATIO))
        continue;
      pairs[i] = steady[i];
      changes[i] = again[i];
      timed[i]->notes.emplace_back("disturbed rounds were left out");
    }
  }

  /// A pass says little if most cases could not have failed.
  void note_blindness(const std::vector<metrics::Change>& changes) {
    std::vector<double> margins;
    for (const metrics::Change& change : changes) {
      if (change.verdict != metrics::Verdict::Inconclusive) continue;
      margins.push_back(change.ratio / change.interval.low - 1);
    }
    if (2 * margins.size() <= changes.size()) return;
    result_.notes.push_back(
        fmt::format("most cases are inconclusive: a slowdown of {:.0f}% could pass for noise; run "
                    "more --rounds",
                    100 * metrics::median(margins)));
  }

  void judge_metrics() {
    MetricJudge judge(baseline_, candidate_, options_);
    for (CaseChange& change : result_.cases) {
      if (!both_ok(change)) continue;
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
    const auto& cases = result_.cases;
    if (const auto first = std::ranges::find_if(cases, &CaseChange::lacks_time);
        first != cases.end()) {
      all.push_back(fmt::format("{} of the cases have no time to compare, such as {}: {}",
                                std::ranges::count_if(cases, &CaseChange::lacks_time),
                                first->pair.name(), first->notes.front()));
    }
    const double gross = std::max(GROSS_RATIO, 1 + options_.threshold_for(TIME_KEY));
    const auto is_suspect = [&](const CaseChange& change) {
      return change.outcome == Outcome::Inconclusive && change.time && change.time->ratio >= gross;
    };
    if (const auto count = std::ranges::count_if(cases, is_suspect)) {
      all.push_back(
          fmt::format("{} of the cases took {:g}x the time or more, in rounds too noisy to tell; "
                      "run more rounds",
                      count, gross));
    }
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

Comparison compare_runs(const Run& baseline, const Run& candidate, const CompareOptions& options) {
  return Judge(baseline, candidate, options).judge();
}

}  // namespace flbench

// SPDX-License-Identifier: Apache-2.0
#include "reports/comparison/time_changes.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "metrics/derived.h"
#include "reports/comparison/fast_samples.h"
#include "reports/comparison/stock_control.h"
#include "reports/run/rounds.h"

namespace flbench {
namespace {

using metrics::find;

constexpr double FALSE_ALARM_RATE = 0.05;
constexpr double GPU_NOISE_FLOOR = 0.015;
constexpr double CPU_NOISE_FLOOR = 0.05;

/// Leaving out disturbed rounds must not bring in the noise floor, which is for quiet machines.
metrics::Rounds rounds_to_judge(const Result& result) {
  metrics::Rounds trusted = trusted_rounds(result);
  return trusted.size() >= metrics::ENOUGH_ROUNDS ? trusted : result.samples_us;
}

/// What a result says of its time: samples, or else a summary.
std::optional<metrics::Timing> timing_of(const Result& result) {
  if (!result.samples_us.empty()) return metrics::Timing::of(rounds_to_judge(result));
  const double center =
      find(result.metrics, TIME_KEY).value_or(find(result.metrics, "time.mean_us").value_or(0));
  if (center <= 0) return std::nullopt;
  metrics::Timing timing{center, center, center, center};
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

bool is_on_gpu(const Run& run, const Result& result) {
  const std::string platform = run.field(result, "platform");
  return !platform.empty() && platform != "cpu";
}

/// A GPU's run that does not name its flush had one that wrote.
bool has_dirty_cache(const Run& run, const Result& result) {
  return result.of.timer == "cold" && is_on_gpu(run, result) &&
         run.field(result, CACHE_FLUSH) != "clean";
}

void mark_inconclusive(CaseChange& change, InconclusiveReason reason, std::string note) {
  change.outcome = Outcome::Inconclusive;
  change.is_regression = false;
  change.inconclusive_reason = reason;
  change.notes.insert(change.notes.begin(), std::move(note));
}

class TimeJudge {
 public:
  TimeJudge(Comparison& comparison, const Run& baseline, const Run& candidate,
            const CompareOptions& options)
      : comparison_(comparison), baseline_(baseline), candidate_(candidate), options_(options) {}

  void judge() {
    for (CaseChange& change : comparison_.cases) {
      if (change.is_ok_in_both()) add(change);
    }
    if (timed_.empty()) return;
    changes_ = metrics::judge_changes(pairs_, FALSE_ALARM_RATE);
    judge_steady_rounds();
    record();
    judge_relative_to_stock(comparison_, threshold_, FALSE_ALARM_RATE);
    suspect_unexplained_slowdowns(comparison_, threshold_);
    judge_fast_samples(timed_, pairs_, comparison_.has_same_torch());
    for (CaseChange* change : timed_) account_for_disturbance(*change);
    note_machine_drift(comparison_, threshold_);
  }

 private:
  /// Empty if both were timed by one method.
  std::string difference_in_method(const ResultPair& pair) const {
    const auto side = [](bool is_baseline) { return is_baseline ? "baseline" : "candidate"; };
    const bool was_dirty = has_dirty_cache(baseline_, *pair.before);
    if (was_dirty != has_dirty_cache(candidate_, *pair.after))
      return fmt::format("only the {}'s cache flush left dirty lines", side(was_dirty));
    const bool was_from_python = pair.before->extra.contains(CALLER);
    if (was_from_python != pair.after->extra.contains(CALLER))
      return fmt::format("only the {} called it from Python", side(was_from_python));
    return "";
  }

  void add(CaseChange& change) {
    const ResultPair& pair = change.pair;
    const auto before = timing_of(*pair.before);
    const auto after = timing_of(*pair.after);
    if (!before || !after) {
      if (needs_no_time(*pair.before) && needs_no_time(*pair.after)) return;
      return mark_inconclusive(change, InconclusiveReason::NoTime,
                               lack_of_time(pair, before.has_value(), after.has_value()));
    }
    if (std::string difference = difference_in_method(pair);
        !difference.empty() && !options_.ignore_environment) {
      return mark_inconclusive(change, InconclusiveReason::OtherMethod, std::move(difference));
    }
    const double floor = is_on_gpu(candidate_, *pair.after) ? GPU_NOISE_FLOOR : CPU_NOISE_FLOOR;
    const std::string turns = baseline_.field(*pair.before, ALTERNATION);
    timed_.push_back(&change);
    pairs_.push_back({*before, *after, threshold_, options_.noise_floor.value_or(floor),
                      pair.after->variant != "stock",
                      !turns.empty() && turns == candidate_.field(*pair.after, ALTERNATION)});
  }

  /// One outlying round can widen an interval until it holds anything, so cases that have one are
  /// judged again without it. That can only turn an inconclusive case into a slower one.
  void judge_steady_rounds() {
    std::vector<metrics::TimingPair> steady = pairs_;
    std::vector<size_t> narrowed;
    for (size_t i = 0; i < timed_.size(); ++i) {
      if (changes_[i].verdict != metrics::Verdict::Inconclusive) continue;
      const metrics::Rounds before = rounds_to_judge(*timed_[i]->pair.before);
      const metrics::Rounds after = rounds_to_judge(*timed_[i]->pair.after);
      if (before.empty() || after.empty()) continue;
      steady[i].before = metrics::Timing::of_steady(before);
      steady[i].after = metrics::Timing::of_steady(after);
      if (steady[i].before.rounds + steady[i].after.rounds < before.size() + after.size())
        narrowed.push_back(i);
    }
    if (narrowed.empty()) return;
    const std::vector<metrics::Change> again = metrics::judge_changes(steady, FALSE_ALARM_RATE);
    for (const size_t i : narrowed) {
      // With too few rounds left, a noise floor stands in, which this machine has just exceeded.
      if (again[i].verdict != metrics::Verdict::Slower ||
          (!steady[i].has_enough_rounds() && again[i].ratio < GROSS_RATIO))
        continue;
      pairs_[i] = steady[i];
      changes_[i] = again[i];
      timed_[i]->notes.emplace_back("disturbed rounds were left out");
    }
  }

  void record() {
    std::vector<double> logs;
    double bound = 1 + threshold_;
    for (size_t i = 0; i < timed_.size(); ++i) {
      CaseChange& change = *timed_[i];
      change.time = changes_[i];
      change.outcome = outcome_of(changes_[i].verdict);
      change.is_regression = change.outcome == Outcome::Slower;
      change.before_us = pairs_[i].before.center_us;
      change.after_us = pairs_[i].after.center_us;
      logs.push_back(std::log(changes_[i].ratio));
      bound = std::max(bound, changes_[i].upper_bound);
    }
    comparison_.geometric_mean = std::exp(metrics::mean(logs));
    comparison_.ruled_out = bound - 1;
    const auto floored = std::ranges::count(pairs_, false, &metrics::TimingPair::has_enough_rounds);
    if (floored == 0) return;
    comparison_.notes.push_back(
        fmt::format("{} of the cases have under {} rounds, so a noise floor stands in for the "
                    "noise between rounds",
                    floored, metrics::ENOUGH_ROUNDS));
  }

  /// Other programs only ever lengthen a time, so half of the verdicts still stand.
  static void account_for_disturbance(CaseChange& change) {
    const bool is_cleared = change.outcome == Outcome::Same || change.outcome == Outcome::Faster;
    if (change.pair.after->is_disturbed() && !is_cleared) {
      mark_inconclusive(change, InconclusiveReason::Disturbed,
                        "other programs disturbed the candidate");
    } else if (change.pair.before->is_disturbed() && change.outcome != Outcome::Slower) {
      mark_inconclusive(change, InconclusiveReason::Disturbed,
                        "other programs disturbed the baseline");
    }
  }

  Comparison& comparison_;
  const Run& baseline_;
  const Run& candidate_;
  const CompareOptions& options_;
  double threshold_ = options_.threshold_for(TIME_KEY);
  // These three are parallel.
  std::vector<CaseChange*> timed_;
  std::vector<metrics::TimingPair> pairs_;
  std::vector<metrics::Change> changes_;
};

}  // namespace

void judge_times(Comparison& comparison, const Run& baseline, const Run& candidate,
                 const CompareOptions& options) {
  TimeJudge(comparison, baseline, candidate, options).judge();
}

std::vector<std::string> inconclusive_causes(const Comparison& comparison) {
  struct Wording {
    InconclusiveReason reason;
    const char* what;
    const char* next_step;
  };
  constexpr std::array<Wording, 4> WORDINGS = {{
      {InconclusiveReason::NoTime, "have no time to compare", ""},
      {InconclusiveReason::OtherMethod, "were timed by different methods",
       "; measure both alike, or see --ignore-environment"},
      {InconclusiveReason::Disturbed, "were disturbed", "; stop those, and measure again"},
      {InconclusiveReason::Suspect, "look slower, in rounds too noisy to tell",
       "; run more rounds, or use flbench ab"},
  }};
  std::vector<std::string> all;
  for (const auto& [reason, what, next_step] : WORDINGS) {
    const auto first =
        std::ranges::find(comparison.cases, reason, &CaseChange::inconclusive_reason);
    if (first == comparison.cases.end()) continue;
    all.push_back(
        fmt::format("{} of the cases {}, such as {}: {}{}",
                    std::ranges::count(comparison.cases, reason, &CaseChange::inconclusive_reason),
                    what, first->pair.name(), first->notes.front(), next_step));
  }
  return all;
}

}  // namespace flbench

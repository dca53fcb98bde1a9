// SPDX-License-Identifier: Apache-2.0
#include "reports/comparison/stock_control.h"

#include <fmt/format.h>

#include <cmath>

#include "metrics/derived.h"
#include "reports/run/rounds.h"

namespace flbench {
namespace {

bool is_stock(const CaseChange& change) {
  return change.pair.after->variant == "stock";
}

class Controls {
 public:
  explicit Controls(const Comparison& comparison) {
    for (const CaseChange& change : comparison.cases) {
      if (change.time && is_stock(change)) rows_[key_of(change)] = &change;
    }
  }

  /// The stock row beside another variant's, or null.
  const CaseChange* of(const CaseChange& change) const {
    const auto found = rows_.find(key_of(change));
    return found == rows_.end() || is_stock(change) || !change.time ? nullptr : found->second;
  }

 private:
  using Key = std::pair<Case, std::string>;
  static Key key_of(const CaseChange& change) {
    return {change.pair.after->of, change.pair.suffix};
  }

  std::map<Key, const CaseChange*> rows_;
};

std::optional<metrics::Timing> relative_timing(const Result& own, const Result& stock) {
  const auto [ours, theirs] = trusted_rounds(own, stock);
  if (ours.size() < metrics::ENOUGH_ROUNDS || ours.size() != theirs.size()) return std::nullopt;
  if (own.is_disturbed() || stock.is_disturbed()) return std::nullopt;
  metrics::Rounds ratios;
  for (size_t round = 0; round < ours.size(); ++round)
    ratios.push_back({metrics::median(ours[round]) / metrics::median(theirs[round])});
  return metrics::Timing::of(ratios);
}

}  // namespace

void note_machine_drift(Comparison& comparison, double threshold) {
  const double least_move = std::log1p(threshold);
  const Controls controls(comparison);
  std::vector<double> logs;
  for (CaseChange& change : comparison.cases) {
    if (change.time && is_stock(change)) logs.push_back(std::log(change.time->ratio));
    if (change.outcome != Outcome::Slower && change.outcome != Outcome::Faster) continue;
    const CaseChange* stock = controls.of(change);
    const double direction = change.outcome == Outcome::Slower ? 1 : -1;
    if (stock == nullptr || direction * std::log(stock->time->ratio) <= least_move) continue;
    change.notes.push_back(
        fmt::format("stock is {:.2f}x too, so the machine moved", stock->time->ratio));
  }
  if (logs.empty() || std::abs(metrics::mean(logs)) <= least_move) return;
  comparison.notes.push_back(
      fmt::format("the machine moved: stock takes {:.2f}x the time it took. The verdicts stand",
                  std::exp(metrics::mean(logs))));
}

void suspect_unexplained_slowdowns(Comparison& comparison, double threshold) {
  const Controls controls(comparison);
  for (CaseChange& change : comparison.cases) {
    if (!change.time || change.outcome != Outcome::Inconclusive) continue;
    const double ratio = change.time->ratio;
    if (ratio < 1 + threshold || change.time->interval.low <= 1) continue;
    const CaseChange* stock = is_stock(change) ? &change : controls.of(change);
    if (comparison.has_same_torch() && stock != nullptr && stock->time->ratio >= std::sqrt(ratio))
      continue;
    change.inconclusive_reason = InconclusiveReason::Suspect;
    change.notes.push_back(
        fmt::format("it takes {:.2f}x the time, which this machine's drift could cause", ratio));
  }
}

void judge_relative_to_stock(Comparison& comparison, double threshold, double false_alarm_rate) {
  if (!comparison.has_same_torch()) return;  // stock itself has changed
  const Controls controls(comparison);
  std::vector<CaseChange*> controlled;
  std::vector<metrics::TimingPair> pairs;
  for (CaseChange& change : comparison.cases) {
    const CaseChange* stock = controls.of(change);
    if (stock == nullptr) continue;
    const auto before = relative_timing(*change.pair.before, *stock->pair.before);
    const auto after = relative_timing(*change.pair.after, *stock->pair.after);
    if (!before || !after) continue;
    controlled.push_back(&change);
    pairs.push_back({.before = *before, .after = *after, .threshold = threshold, .is_ours = false});
  }
  const std::vector<metrics::Change> relative = metrics::judge_changes(pairs, false_alarm_rate);
  for (size_t i = 0; i < controlled.size(); ++i) {
    CaseChange& change = *controlled[i];
    if (change.outcome != Outcome::Inconclusive || change.time->ratio < 1 + threshold ||
        relative[i].verdict != metrics::Verdict::Slower) {
      continue;
    }
    // If most of the growth is stock's getting faster, stock is no control for this case.
    if (change.time->ratio < std::sqrt(relative[i].ratio)) continue;
    change.outcome = Outcome::Slower;
    change.is_regression = true;
    change.notes.push_back(
        fmt::format("against stock in the same rounds it is {:.3f} ({:.3f} to {:.3f})",
                    relative[i].ratio, relative[i].interval.low, relative[i].interval.high));
  }
}

}  // namespace flbench

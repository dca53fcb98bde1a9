// SPDX-License-Identifier: Apache-2.0
#include "reports/comparison/fast_samples.h"

#include <fmt/format.h>

#include <cmath>

namespace flbench {
namespace {

/// How far past the threshold a case has to be for an inconclusive verdict not to pass.
constexpr double SUSPECT_FACTOR = 1.12;
/// Where the medians cannot even rule out this ratio, no case past the threshold passes.
constexpr double USELESS_BOUND = 3;
/// With fewer, the median case is as likely to show a change to the code as one to the machine.
constexpr size_t CASES_THAT_SHOW_THE_MACHINE = 5;

double fast_log_ratio(const metrics::TimingPair& pair) {
  return std::log(pair.after.fast_us / pair.before.fast_us);
}

/// The logarithm of what the machine alone did to the fastest samples. Stock shows it best. Without
/// stock, a common slowdown may be the code's, and so is excused only half as far.
double fast_sample_drift(std::span<const metrics::TimingPair> pairs, bool has_same_torch) {
  std::vector<double> of_stock;
  std::vector<double> of_all;
  for (const metrics::TimingPair& pair : pairs) {
    if (pair.is_interleaved) continue;
    of_all.push_back(fast_log_ratio(pair));
    if (!pair.is_ours && has_same_torch) of_stock.push_back(of_all.back());
  }
  const double limit = metrics::drift_limit(pairs);
  if (!of_stock.empty()) return std::clamp(metrics::median(of_stock), -limit, limit);
  if (of_all.size() < CASES_THAT_SHOW_THE_MACHINE) return 0;
  return std::clamp(metrics::median(of_all), -limit, limit / 2);
}

bool is_noisy(const metrics::TimingPair& pair) {
  const double variance = std::max(pair.before.round_variance, pair.after.round_variance);
  return pair.has_enough_rounds() && std::sqrt(variance) > pair.threshold;
}

/// A slow period leaves some round as fast as before. Code that is slow in some of its calls does
/// not, however fast its other calls are.
bool is_transient_slowdown(const metrics::TimingPair& pair, double ratio, double move) {
  const double best_round = std::log(pair.after.best_round_us / pair.before.best_round_us);
  return std::max(fast_log_ratio(pair), best_round) - move < (std::log(ratio) - move) / 2;
}

}  // namespace

void judge_fast_samples(std::span<CaseChange* const> cases,
                        std::span<const metrics::TimingPair> pairs, bool has_same_torch) {
  const double move = fast_sample_drift(pairs, has_same_torch);
  for (size_t i = 0; i < cases.size(); ++i) {
    CaseChange& change = *cases[i];
    const metrics::TimingPair& pair = pairs[i];
    const double slow = 1 + pair.threshold;
    const double ratio = change.time->ratio;
    const double fast = fast_log_ratio(pair);
    const bool is_gross = ratio >= std::max(GROSS_RATIO, slow);
    if (change.outcome == Outcome::Slower && !is_gross && !pair.is_interleaved && is_noisy(pair) &&
        is_transient_slowdown(pair, ratio, move)) {
      change.outcome = Outcome::Inconclusive;
      change.is_regression = false;
      change.notes.push_back(fmt::format("its fastest samples take only {:.2f}x", std::exp(fast)));
    }
    if (change.outcome != Outcome::Inconclusive) continue;
    const double limit = change.time->upper_bound < USELESS_BOUND ? slow * SUSPECT_FACTOR : slow;
    // Stock's code has not changed, so its fastest samples alone are no evidence against it.
    const bool is_control = !pair.is_ours && has_same_torch;
    const double evidence = is_control ? std::min(fast, std::log(ratio)) : fast;
    const bool is_far_past =
        std::max(ratio, std::exp(fast)) >= slow && std::exp(evidence - move) >= limit;
    if (!is_gross && !is_far_past) continue;
    change.inconclusive_reason = InconclusiveReason::Suspect;
    change.notes.insert(change.notes.begin(),
                        is_gross ? fmt::format("it takes {:.2f}x the time", ratio)
                                 : fmt::format("its fastest samples take {:.2f}x the time, net of "
                                               "the machine's move",
                                               std::exp(fast - move)));
  }
}

}  // namespace flbench

// SPDX-License-Identifier: Apache-2.0
#include "metrics/change.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "metrics/derived.h"

namespace flbench::metrics {
namespace {

/// Samples that do not overlap, and lie this far apart, need no test.
constexpr double OBVIOUS_RATIO = 1.5;
/// The most degrees of freedom that a case gains from the noise seen in other cases.
constexpr size_t BORROWED_FREEDOM = 4;
/// How far a whole run may drift, in standard deviations of one round.
constexpr double MAX_DRIFT = 2;
/// The rounds of a run share the machine's slow periods, so together they are worth at most this
/// many independent ones.
constexpr size_t MAX_INDEPENDENT_ROUNDS = 8;
constexpr double FAST_QUANTILE = 0.05;
/// Of the two-sided interval whose upper end is a one-sided bound at 95%.
constexpr double BOUND_MISS_RATE = 0.1;

double own_freedom(const TimingPair& pair) {
  return static_cast<double>(pair.before.rounds + pair.after.rounds - 2);
}

double own_variance(const TimingPair& pair) {
  return (static_cast<double>(pair.before.rounds - 1) * pair.before.round_variance +
          static_cast<double>(pair.after.rounds - 1) * pair.after.round_variance) /
         own_freedom(pair);
}

/// What the other cases say of the noise between rounds.
struct SharedNoise {
  double variance = 0;
  double freedom = 0;

  explicit SharedNoise(std::span<const TimingPair> pairs) {
    std::vector<double> variances;
    for (const TimingPair& pair : pairs) {
      if (pair.has_enough_rounds()) variances.push_back(own_variance(pair));
    }
    if (variances.empty()) return;
    variance = median(variances);
    freedom = static_cast<double>(std::min(BORROWED_FREEDOM, variances.size() - 1));
  }

  double drift_limit() const { return MAX_DRIFT * std::sqrt(variance); }
};

/// A shared machine has slow periods that outlast a run, and no number of rounds averages those
/// out. So a shift that most cases have in common is put down to the machine, up to the noise
/// seen between rounds. Returns the logarithm of that part of the shift.
double machine_drift(std::span<const TimingPair> pairs, const SharedNoise& shared) {
  std::vector<double> logs;
  for (const TimingPair& pair : pairs) {
    if (pair.is_ours && !pair.is_interleaved)
      logs.push_back(std::log(pair.after.center_us / pair.before.center_us));
  }
  const double limit = shared.drift_limit();
  return logs.empty() ? 0 : std::clamp(median(logs), -limit, limit);
}

/// Of the logarithm of the ratio.
struct Uncertainty {
  double variance;
  double freedom;
};

Uncertainty uncertainty(const TimingPair& pair, const SharedNoise& shared) {
  const auto& [before, after, threshold, floor, is_ours, is_interleaved] = pair;
  if (!pair.has_enough_rounds()) {
    return Uncertainty{before.sample_variance + after.sample_variance + 2 * floor * floor,
                       INFINITY};
  }
  // A few rounds can agree by luck, so no case is taken to be quieter than the typical one.
  const double variance = std::max(own_variance(pair), shared.variance);
  const size_t most = is_interleaved ? SIZE_MAX : MAX_INDEPENDENT_ROUNDS;
  return Uncertainty{variance / static_cast<double>(std::min(before.rounds, most)) +
                         variance / static_cast<double>(std::min(after.rounds, most)),
                     own_freedom(pair) + shared.freedom};
}

/// The factor by which one case's level may differ between two runs of one build. Its rounds cannot
/// show that, since they share the level. A change past the threshold is never put down to it.
double own_drift(const TimingPair& pair, const SharedNoise& shared) {
  if (pair.is_interleaved || !pair.has_enough_rounds()) return 1;
  const double deviation = std::sqrt(std::max(own_variance(pair), shared.variance));
  return std::min(std::exp(MAX_DRIFT * deviation), 1 + pair.threshold);
}

Verdict verdict_of(const TimingPair& pair, double ratio, const Interval& interval, double drift) {
  const double slow = 1 + pair.threshold;
  const double obvious = std::max(OBVIOUS_RATIO, slow);
  if (ratio >= obvious && pair.after.min_us > pair.before.max_us) return Verdict::Slower;
  if (1 / ratio >= obvious && pair.after.max_us < pair.before.min_us) return Verdict::Faster;
  if (ratio >= slow && interval.low > drift) return Verdict::Slower;
  if (1 / ratio >= slow && 1 / interval.high > drift) return Verdict::Faster;
  return interval.high <= slow && 1 / interval.low <= slow ? Verdict::Same : Verdict::Inconclusive;
}

}  // namespace

Timing Timing::of(const Rounds& rounds) {
  const std::vector<double> all = pooled(rounds);
  const std::vector<double> logs = log_medians(rounds);
  const auto [least, most] = std::minmax_element(all.begin(), all.end());
  const Interval interval = median_interval(all);
  const double error = std::log(interval.high / interval.low) / (2 * 1.96);
  return {
      std::exp(mean(logs)), *least,        quantile(all, FAST_QUANTILE),    *most, rounds.size(),
      variance(logs),       error * error, std::exp(std::ranges::min(logs))};
}

Timing Timing::of_steady(const Rounds& rounds) {
  const std::vector<double> logs = log_medians(rounds);
  const double center = median(logs);
  Rounds steady;
  for (size_t i = 0; i < rounds.size(); ++i) {
    if (std::abs(logs[i] - center) <= std::numbers::ln2) steady.push_back(rounds[i]);
  }
  return of(2 * steady.size() > rounds.size() ? steady : rounds);
}

bool TimingPair::has_enough_rounds() const {
  return std::min(before.rounds, after.rounds) >= ENOUGH_ROUNDS;
}

double drift_limit(std::span<const TimingPair> pairs) {
  return SharedNoise(pairs).drift_limit();
}

std::vector<Change> judge_changes(std::span<const TimingPair> pairs, double false_alarm_rate) {
  const SharedNoise shared(pairs);
  const double rate_for_each = false_alarm_rate / static_cast<double>(pairs.size());  // Bonferroni
  const double shift = std::exp(machine_drift(pairs, shared));
  std::vector<Change> changes;
  for (const TimingPair& pair : pairs) {
    const double ratio = pair.after.center_us / pair.before.center_us;
    const Uncertainty known = uncertainty(pair, shared);
    const auto interval_at = [&](double miss_rate) {
      const double t = critical_t(miss_rate, known.freedom);
      const double margin = std::exp(t * std::sqrt(known.variance));
      return Interval{ratio / margin / std::max(shift, 1.0), ratio * margin / std::min(shift, 1.0)};
    };
    const Interval interval = interval_at(rate_for_each);
    changes.push_back({verdict_of(pair, ratio, interval, own_drift(pair, shared)), ratio, interval,
                       interval_at(BOUND_MISS_RATE).high});
  }
  return changes;
}

}  // namespace flbench::metrics

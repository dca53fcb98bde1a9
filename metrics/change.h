// SPDX-License-Identifier: Apache-2.0
// Whether a case's time changed between two runs. docs/comparing.md explains the method.
#pragma once

#include "metrics/statistics.h"

namespace flbench::metrics {

/// What one run says of one case's time.
struct Timing {
  double center_us = 0;
  double min_us = 0;
  double fast_us = 0;  ///< The 5th percentile of the samples.
  double max_us = 0;
  size_t rounds = 0;          ///< 0 where a file has a summary and no samples.
  double round_variance = 0;  ///< Of the logarithms of the rounds' medians.
  /// The squared relative error of `center_us` that the samples alone show; 0 if unknown.
  double sample_variance = 0;
  double best_round_us = center_us;  ///< The least of the rounds' medians.

  static Timing of(const Rounds& rounds);
  /// Of the rounds within a factor of two of the median one, or of all unless those are most.
  static Timing of_steady(const Rounds& rounds);
};

struct TimingPair {
  Timing before;
  Timing after;
  double threshold;     ///< The least change that matters, as a fraction.
  double noise_floor;   ///< The relative noise between processes to assume, given too few rounds.
  bool is_ours = true;  ///< False for stock, which no change to our kernels affects.
  bool is_interleaved = false;  ///< Whether their rounds alternated on one machine.

  bool has_enough_rounds() const;
};

enum class Verdict { Slower, Inconclusive, Same, Faster };

struct Change {
  Verdict verdict;
  double ratio;  ///< after / before
  Interval interval;
  /// The ratio that is ruled out at 95%. The largest of these holds for all pairs at once.
  double upper_bound;
};

/// The logarithm of how far a whole run may drift on this machine with no change to the code.
double drift_limit(std::span<const TimingPair> pairs);

/// Judges all pairs together: the chance that any of their intervals misses is `false_alarm_rate`.
std::vector<Change> judge_changes(std::span<const TimingPair> pairs, double false_alarm_rate);

}  // namespace flbench::metrics

// SPDX-License-Identifier: Apache-2.0
// Judges a candidate run against a baseline. docs/comparing.md explains the rules.
#pragma once

#include <set>

#include "metrics/change.h"
#include "reports/comparison/pairing.h"

namespace flbench {

enum ExitStatus : int {
  EXIT_FINE = 0,
  EXIT_REGRESSION = 1,
  EXIT_BAD_INPUT = 2,
  EXIT_INCOMPARABLE = 3
};

inline constexpr const char* TIME_KEY = "time.median_us";

struct CompareOptions {
  double threshold = 0.05;
  std::map<std::string, double> thresholds;  ///< By metric key, or by category.
  std::set<std::string> gates;               ///< Keys or categories that gate besides the usual.
  std::optional<double> noise_floor;
  bool strict = false;
  bool allow_missing = false;
  bool ignore_environment = false;

  double threshold_for(const std::string& key) const;
};

/// Worst first.
enum class Outcome { Broken, Slower, Inconclusive, Same, Faster, Fixed, Untimed };
std::string_view name_of(Outcome outcome);

struct MetricChange {
  /// Unsure is a move past the threshold that noise could explain. Changed has no better direction.
  enum Kind { Worse, Better, Unsure, Changed, Same, OneSided };
  std::string_view key;
  std::optional<double> before;
  std::optional<double> after;
  Kind kind;
  bool is_regression;  ///< Worse, in a metric that gates.
};
std::string_view name_of(MetricChange::Kind kind);

/// Why an inconclusive case cannot pass.
enum class InconclusiveReason { None, NoTime, OtherMethod, Disturbed, Suspect };

struct CaseChange {
  ResultPair pair;
  Outcome outcome = Outcome::Untimed;
  std::optional<metrics::Change> time;
  double before_us = 0;
  double after_us = 0;
  std::vector<MetricChange> metrics;
  std::vector<std::string> notes;
  bool is_regression = false;
  /// The first note explains it.
  InconclusiveReason inconclusive_reason = InconclusiveReason::None;

  bool is_ok_in_both() const {
    return pair.before->status == Status::Ok && pair.after->status == Status::Ok;
  }
};

struct EnvironmentChange {
  std::string field;
  std::string before;
  std::string after;
  bool is_device;  ///< Whether it makes the runs incomparable.

  auto operator<=>(const EnvironmentChange&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// It points into the two runs.
struct Comparison {
  std::vector<CaseChange> cases;  ///< Worst first.
  std::vector<ResultPair> missing;
  std::vector<ResultPair> added;
  std::set<EnvironmentChange> environment;
  std::optional<double> geometric_mean;  ///< Of candidate / baseline times.
  std::optional<double> ruled_out;       ///< No timed case is slower by more than this fraction.
  std::vector<std::string> notes;
  ExitStatus exit_status = EXIT_FINE;
  std::vector<std::string> causes;  ///< Of an exit status other than 0.

  bool has_same_torch() const;
};

Comparison compare_runs(const Run& baseline, const Run& candidate, const CompareOptions& options);

}  // namespace flbench

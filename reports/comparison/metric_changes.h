// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <unordered_map>

#include "reports/comparison/comparison.h"

namespace flbench {

/// Diffs every metric of a pair of results.
class MetricJudge {
 public:
  MetricJudge(const Run& baseline, const Run& candidate, const CompareOptions& options)
      : baseline_(baseline), candidate_(candidate), options_(options) {}

  /// `change.time` says how much of a move may be noise.
  std::vector<MetricChange> judge(const CaseChange& change);

 private:
  struct Rule {
    int direction;  ///< 1 if higher is better, -1 if lower is, else 0.
    double threshold;
    bool is_accuracy;
    bool is_exact;  ///< It does not depend on timing.
    bool gates;
  };
  const Rule& rule(const std::string& key);

  const Run& baseline_;
  const Run& candidate_;
  const CompareOptions& options_;
  std::unordered_map<std::string, Rule> rules_;
};

}  // namespace flbench

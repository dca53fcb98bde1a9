// SPDX-License-Identifier: Apache-2.0
// Autotuning: a sweep times each case's candidates, and the fastest goes into the tuning table.
#pragma once

#include "backends/platforms/tuning_table.h"
#include "runner/sweep/sweep.h"

namespace flbench::runner {

class Autotuner {
 public:
  /// Narrows the sweep's plan to the cases that are tuned, and their candidates. Throws
  /// std::invalid_argument if none is left.
  explicit Autotuner(Sweep& sweep);

  /// One for each key that has a correct candidate and whose cases are all finished, judged over
  /// all of them. A candidate that is wrong in any case wins nothing for that operator.
  std::vector<TuningEntry> winners(const ResultStore& store) const;

 private:
  struct Bucket {
    std::vector<std::string> candidates;  ///< From optimized to stock.
    std::vector<Case> cases;
  };

  std::map<TuningKey, Bucket> buckets_;
};

}  // namespace flbench::runner

// SPDX-License-Identifier: Apache-2.0
// Turns a sweep into a contest among each case's candidates, and its results into winners.
#pragma once

#include "backends/platforms/tuning_table.h"
#include "runner/sweep.h"

namespace flbench::runner {

class Contest {
 public:
  /// Narrows the sweep's plan to the cases that are tuned, and their candidates. Throws
  /// std::invalid_argument if none is left.
  explicit Contest(Sweep& sweep);

  /// One for each key that has a right candidate and whose cases are all finished, judged over all
  /// of them. A candidate that is wrong in any case wins nothing for that operator.
  std::vector<TuningEntry> winners(const Ledger& ledger) const;

 private:
  struct Heat {
    std::vector<std::string> candidates;  ///< From optimized to stock.
    std::vector<Case> cases;
  };

  std::map<TuningKey, Heat> heats_;
};

}  // namespace flbench::runner

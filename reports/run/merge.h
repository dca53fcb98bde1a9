// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "reports/run/run.h"

namespace flbench {

struct NamedRun {
  std::string name;
  Run run;
};

struct Merged {
  Run run;
  std::vector<std::string> warnings;  ///< Missing shards and unfinished runs.
};

/// The results of all runs. What their environments share stays with the run, and the rest goes to
/// each result. Throws std::invalid_argument if two runs hold one result from one kind of device.
Merged merge_runs(std::vector<NamedRun> runs);

}  // namespace flbench

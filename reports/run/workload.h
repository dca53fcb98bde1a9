// SPDX-License-Identifier: Apache-2.0
// The operators and shapes of a model's step, as flbench.capture() records them.
#pragma once

#include <filesystem>

#include "reports/run/run.h"

namespace flbench {

struct WorkloadEntry {
  std::string benchmark;
  Params params;
  double calls;
};

struct Workload {
  std::vector<WorkloadEntry> entries;
};

/// Throws std::invalid_argument.
Workload load_workload(const std::filesystem::path& path);

/// The metric that says how often a result's case is called.
inline constexpr const char* WORKLOAD_CALLS = "workload.calls";
metrics::Catalog workload_catalog();

/// The cases that have that metric, by the time that their fastest variant saves over stock. Empty
/// if there are none.
std::string workload_ranking(const Run& run);

}  // namespace flbench

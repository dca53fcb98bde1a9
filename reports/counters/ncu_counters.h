// SPDX-License-Identifier: Apache-2.0
// Nsight Compute's counters, as metrics of one call.
#pragma once

#include "reports/counters/counter_set.h"
#include "reports/run/run.h"

namespace flbench::ncu {

/// Every report needs it.
inline constexpr const char* DURATION = "gpu__time_duration.sum";

/// Those that `--set full` leaves out, for `--metrics`.
std::string extra_counters();

/// Reads `ncu --csv --page raw --print-units base`. Counts are summed over the call's kernels,
/// shares are weighted by time, and launch figures are the longest kernel's. A counter that the
/// card lacks gives no metric. Throws std::invalid_argument.
metrics::Metrics read_counters(std::string_view csv);
/// The same, and each counter of the set under its own key.
metrics::Metrics read_counters(std::string_view csv, const CounterSet& set);

/// Of the metrics that read_counters() can give.
metrics::Catalog describe_counters(const metrics::Metrics& metrics);

/// The reasons for which warps wait, with their shares of all waiting, largest first.
std::vector<std::pair<std::string, double>> stalls(const metrics::Metrics& metrics);

}  // namespace flbench::ncu

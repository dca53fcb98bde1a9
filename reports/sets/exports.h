// SPDX-License-Identifier: Apache-2.0
// A run in the problem sets' own formats, with flbench's verdicts. Times are medians in
// milliseconds, from the run's first timer. Each function throws std::invalid_argument if the run
// has no problems of its format, or the format cannot hold them.
#pragma once

#include "reports/run/run.h"

namespace flbench {

/// The JSONL traces of SOL-ExecBench and FlashInfer-Bench: a line for each solution and workload.
std::string traces_text(const Run& run);

/// KernelBench's eval_results.json, which holds one level on one device.
std::string eval_results_text(const Run& run);

/// KernelBench's baseline times, from `stock` on one device.
std::string baseline_times_text(const Run& run);

}  // namespace flbench

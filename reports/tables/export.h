// SPDX-License-Identifier: Apache-2.0
// A run in other tools' formats.
#pragma once

#include "reports/run/run.h"

namespace flbench {

/// A row for each result, and a column for each parameter and metric.
std::string csv_text(const Run& run);

/// Each round's median is a repetition. A result that is not ok has `error_occurred` or `skipped`.
std::string google_benchmark_text(const Run& run);

}  // namespace flbench

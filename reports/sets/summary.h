// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "reports/run/run.h"

namespace flbench {

/// The lines under a run's table: its solutions' verdicts, and fast_p for each device and timer.
/// Empty if the run has no problems.
std::string set_report(const Run& run);

}  // namespace flbench

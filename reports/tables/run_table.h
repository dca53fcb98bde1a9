// SPDX-License-Identifier: Apache-2.0
// What `flbench run` and `flbench verify` print.
#pragma once

#include "reports/run/run.h"

namespace flbench {

/// The device, one table of all results, then reasons and warnings.
std::string timing_report(const Run& run);

/// A count for each benchmark and variant, then reasons.
std::string verification_report(const Run& run);

}  // namespace flbench

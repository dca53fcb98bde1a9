// SPDX-License-Identifier: Apache-2.0
// Builds one case's results out of its rounds.
#pragma once

#include <span>

#include "reports/run.h"

namespace flbench {

/// Adds a later round. One bad round spoils the result.
void add_round(Result& total, Result round);

/// Computes time.*, roofline.* and optimization.* for the variants of one case.
void derive_metrics(std::span<Result> variants);

}  // namespace flbench

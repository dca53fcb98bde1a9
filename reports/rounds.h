// SPDX-License-Identifier: Apache-2.0
// Builds one case's results out of its rounds.
#pragma once

#include <span>

#include "reports/run.h"

namespace flbench {

/// Adds a later round. One bad round spoils the result.
void add_round(Result& total, Result round);

/// The rounds that a result's time goes by: the undisturbed ones, if there are enough of those.
metrics::Rounds trusted_rounds(const Result& result);

/// The same of two variants of a case. Where they can be, these are the same rounds of both.
std::pair<metrics::Rounds, metrics::Rounds> trusted_rounds(const Result& own, const Result& other);

/// Computes time.*, roofline.* and optimization.* for the variants of one case. There is no speedup
/// of or over a disturbed result.
void derive_metrics(std::span<Result> variants);

}  // namespace flbench

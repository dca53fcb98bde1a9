// SPDX-License-Identifier: Apache-2.0
// Builds one case's results out of its rounds.
#pragma once

#include <span>

#include "reports/run/run.h"

namespace flbench {

/// Adds a later round. A round that is not ok rejects the whole result.
void add_round(Result& total, Result round);

/// The rounds that a result's time comes from: the undisturbed ones, if there are enough of those.
metrics::Rounds trusted_rounds(const Result& result);

/// The same of two variants of a case. These are the same rounds of both, and so may be none.
std::pair<metrics::Rounds, metrics::Rounds> trusted_rounds(const Result& own, const Result& other);

/// Computes time.*, roofline.* and optimization.* for the variants of one case. There is no speedup
/// of or over a disturbed result.
void derive_metrics(std::span<Result> variants);

}  // namespace flbench

// SPDX-License-Identifier: Apache-2.0
// A change to our kernels does not affect PyTorch's, so the `stock` rows are a control group.
#pragma once

#include "reports/comparison/comparison.h"

namespace flbench {

/// Says where stock moved too. It changes no verdict.
void note_machine_drift(Comparison& comparison, double threshold);

/// Variants alternate within a round, so a time over stock's is free of the noise that both share.
/// Where that ratio has clearly grown, an inconclusive slowdown becomes a regression. Nothing ever
/// becomes a pass this way.
void judge_relative_to_stock(Comparison& comparison, double threshold, double false_alarm_rate);

/// A case can be measurably slower, and yet within the drift between two runs. It then passes only
/// if stock shows at least half of that slowdown too.
void suspect_unexplained_slowdowns(Comparison& comparison, double threshold);

}  // namespace flbench

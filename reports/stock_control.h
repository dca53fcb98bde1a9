// SPDX-License-Identifier: Apache-2.0
// No change to a kernel moves PyTorch's own, so the `stock` rows show what the machine did.
#pragma once

#include "reports/comparison.h"

namespace flbench {

/// Says where stock moved too. It changes no verdict.
void note_machine_moves(Comparison& comparison, double threshold);

/// Variants alternate within a round, so a time over stock's is free of the noise that both share.
/// Where that ratio has clearly grown, an inconclusive slowdown becomes a regression. Nothing ever
/// becomes a pass this way.
void sharpen_by_stock(Comparison& comparison, double threshold, double false_alarm_rate);

}  // namespace flbench

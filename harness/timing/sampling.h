// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <span>

#include "harness/contender.h"
#include "harness/timing/timer.h"

namespace flbench::harness {

/// Warms the contenders up, then samples them in random turns until every median is tight or out of
/// budget. Records the GPU's state meanwhile.
void sample_contenders(const Lab& lab, std::span<Contender> contenders, TimerKind kind);

}  // namespace flbench::harness

// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <span>

#include "harness/timing/timer.h"
#include "harness/variant.h"

namespace flbench::harness {

/// Warms the variants up, then samples them in random turns until every median is tight or out of
/// budget. Records the GPU's state meanwhile. A `thorough` round also traces the graph timer's
/// first capture. Throws std::invalid_argument.
void sample_variants(const Lab& lab, std::span<Variant> variants, TimerKind kind, bool thorough);

}  // namespace flbench::harness

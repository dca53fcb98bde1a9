// SPDX-License-Identifier: Apache-2.0
// Checks on results that are right, and whose times may still be false.
#pragma once

#include "harness/variant.h"

namespace flbench::harness {

/// Puts out a kernel that is fast only on inputs that it has just seen.
void check_for_memo(const Lab& lab, Variant& variant);

/// Judges a cold time against what memory can deliver: `copy_gbps` stands in, for a warning only,
/// where no theoretical peak is known.
void check_bandwidth(const Lab& lab, Result& result, std::optional<double> copy_gbps);

}  // namespace flbench::harness

// SPDX-License-Identifier: Apache-2.0
// Whose kernel ran? Traces one checked call of each variant of a case.
#pragma once

#include <span>

#include "harness/variant.h"

namespace flbench::harness {

/// Gives each result the field `launches` and the `launch.*` metrics, and puts out a variant that
/// is under the settings' own share. A case whose variants all ship with flbench is traced only for
/// that share, or under the kernel timer. Without CUPTI it does nothing, unless a share is
/// required: it then throws std::invalid_argument.
void record_launches(const Lab& lab, std::span<Variant> variants);

}  // namespace flbench::harness

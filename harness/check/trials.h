// SPDX-License-Identifier: Apache-2.0
// Verification: a series of calls, each of which only an honest kernel gets through.
#pragma once

#include <span>

#include "harness/variant.h"

namespace flbench::harness {

/// Sets accuracy.*, memory.peak_bytes and the kernel's name, or puts the variant out. Unless
/// `thorough`, only the first trial is made.
void run_trials(const Lab& lab, std::span<Variant> variants, bool thorough);

}  // namespace flbench::harness

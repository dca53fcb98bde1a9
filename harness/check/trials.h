// SPDX-License-Identifier: Apache-2.0
// Verification: a series of calls, each of which only an honest kernel gets through.
#pragma once

#include <span>

#include "harness/contender.h"

namespace flbench::harness {

/// Sets accuracy.*, memory.peak_bytes and the kernel's name, or puts the contender out. Unless
/// `thorough`, only the first trial is made.
void run_trials(const Lab& lab, std::span<Contender> contenders, bool thorough);

}  // namespace flbench::harness

// SPDX-License-Identifier: Apache-2.0
// What a tuner needs of the operators.
#pragma once

#include "harness/registry.h"

namespace flbench::harness {

/// The variants that run only when they are named: `auto`, and the configurations. Empty for a
/// benchmark that is not an operator.
Words unlisted_variants(const std::string& benchmark, c10::Device backing);

/// {"op", "dtype", "bucket", "candidates"}, or null if the case is not tuned.
Json tuning_of(const Case& of, c10::Device backing);

}  // namespace flbench::harness

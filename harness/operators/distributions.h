// SPDX-License-Identifier: Apache-2.0
// The other inputs that an operator's case is tried on, in the same shapes.
#pragma once

#include "harness/operators/test_case.h"

namespace flbench::harness {

/// The spec's edge cases of value, or else much larger and much smaller values; and other scalars,
/// if it has any. A case that chooses its values itself keeps them.
std::vector<std::string> distributions_of(const TestCase& test_case);

/// A distribution that the case does not have gives the standard arguments.
spec::Stack draw_arguments(const TestCase& test_case, c10::Device device, uint32_t seed,
                           const std::string& distribution);

}  // namespace flbench::harness

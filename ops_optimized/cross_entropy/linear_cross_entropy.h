// SPDX-License-Identifier: Apache-2.0
#pragma once

namespace flbench::linear_cross_entropy {

/// Registers the operator as the variant `name`, calling the row kernels of that same variant.
/// Returns true, so that it can initialize a static.
bool add_variant(const char* name);

}  // namespace flbench::linear_cross_entropy

// SPDX-License-Identifier: Apache-2.0
// Linear attention in chunks, as a user would compose it from ATen calls.
#pragma once

#include "ops_spec/linear_attention/terms.h"

namespace flbench::spec::of_linear_attention {

/// The result and the final state, both in `dtype`.
Tensors chunkwise_results(const Terms& t, at::ScalarType dtype);

}  // namespace flbench::spec::of_linear_attention

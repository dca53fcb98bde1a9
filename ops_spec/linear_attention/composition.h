// SPDX-License-Identifier: Apache-2.0
// Linear attention in chunks, as a user would compose it from ATen calls.
#pragma once

#include "ops_spec/linear_attention/terms.h"

namespace flbench::spec::of_linear_attention {

/// The result and the final state, both in `dtype`.
Tensors chunkwise_results(const Terms& t, at::ScalarType dtype);

/// Both passes in fp64, some heads at a time. They are the recurrence's to its last few bits, and
/// far quicker on a long sequence.
Tensors exact_chunkwise_results(const Terms& t);
ByOperand exact_chunkwise_gradients(const Terms& t);

}  // namespace flbench::spec::of_linear_attention

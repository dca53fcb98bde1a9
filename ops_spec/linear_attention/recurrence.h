// SPDX-License-Identifier: Apache-2.0
// The recurrence, one step at a time, in ATen calls. In fp64 it is the reference.
#pragma once

#include "ops_spec/linear_attention/terms.h"

namespace flbench::spec::of_linear_attention {

/// The result and the final state, both in `dtype`.
Tensors stepwise_results(const Terms& t, at::ScalarType dtype);

/// In `dtype`. It needs no autograd, which cannot run on a GPU beside the flagos device.
ByOperand stepwise_gradients(const Terms& t, at::ScalarType dtype);

}  // namespace flbench::spec::of_linear_attention

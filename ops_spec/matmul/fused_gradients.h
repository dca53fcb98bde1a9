// SPDX-License-Identifier: Apache-2.0
// The backward of linear_act and linear_swiglu. One elementwise pass takes the gradient through the
// activation, from what the training forward saved. GEMMs then give the rest, so no GEMM of the
// forward is repeated.
#pragma once

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

const Primitive& linear_act_backward();
const Primitive& linear_swiglu_backward();

}  // namespace flbench::spec

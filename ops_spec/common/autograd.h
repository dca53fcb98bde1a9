// SPDX-License-Identifier: Apache-2.0
// Autograd for every torch.ops.flbench operator, driven by its Derivative.
#pragma once

#include <torch/library.h>

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

torch::CppFunction autograd_kernel(const Primitive& primitive);

}  // namespace flbench::spec

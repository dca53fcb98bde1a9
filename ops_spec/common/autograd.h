// SPDX-License-Identifier: Apache-2.0
// Autograd for every torch.ops.flbench operator, driven by its Derivative.
#pragma once

#include <torch/library.h>

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

torch::CppFunction autograd_kernel(const Primitive& primitive);

/// Why no kernel can take this call, or the backward give the gradients that it needs; or null.
const char* unsupported_with_autograd(const Primitive& primitive, Args args);

/// While alive, this thread's calls stand for ATen's: their backward takes the route of an ATen
/// call, and not the forward's variant.
class BackwardFollowsRoutes {
 public:
  BackwardFollowsRoutes();
  BackwardFollowsRoutes(const BackwardFollowsRoutes&) = delete;
  BackwardFollowsRoutes& operator=(const BackwardFollowsRoutes&) = delete;
  ~BackwardFollowsRoutes();
};

}  // namespace flbench::spec

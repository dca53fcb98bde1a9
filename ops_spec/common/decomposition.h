// SPDX-License-Identifier: Apache-2.0
// Calls that are handed to PyTorch's own operators above the dispatcher. A tensor subclass, a
// torch.func transform and forward-mode autograd have rules for those, and none for ours.
#pragma once

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

inline constexpr const char* UNDER_TRANSFORM = "it has no rules for torch.func";

/// Whether a tensor's values are not simply those in its storage.
bool is_wrapped(const at::Tensor& tensor);

/// Whether torch.func.jvp is in force, or one of these has a tangent.
bool is_forward_mode(const Tensors& tensors);

/// Why a call must be decomposed, or null. The tensors that torch.compile traces with are no
/// reason.
const char* reason_to_decompose(Args args);

/// Replaces the arguments of torch.ops.flbench.<name> by stock()'s results, and counts the decline.
void decompose(const Primitive& primitive, const char* reason, Stack& stack);

/// The elements of an integer tensor of any kind, on any device. It waits for them.
std::vector<int64_t> read_indices(const at::Tensor& indices);

}  // namespace flbench::spec

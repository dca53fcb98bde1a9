// SPDX-License-Identifier: Apache-2.0
// All that differs between the releases of PyTorch that flbench builds against. Where it can, this
// file asks the headers what they have, and not which release they are.
// cmake/torch_releases.cmake lists the releases.
#pragma once

#include <c10/core/TensorImpl.h>
#include <torch/csrc/autograd/function.h>
#include <torch/headeronly/version.h>

/// Whether a device guard has getStreamNativeHandle().
#define FLBENCH_TORCH_HAS_NATIVE_STREAMS (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11)

namespace flbench::torch_compat {

/// Autograd's nodes are held by shared_ptr in 2.11, and by intrusive_ptr in 2.13.
template <class Node, class... Arguments>
auto make_node(const Arguments&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(arguments...);
  } else {
    // PyTorch's deleter frees a long chain of nodes without recursion.
    return std::shared_ptr<Node>(new Node(arguments...), [](Node* node) { deleteNode(node); });
  }
}

/// Named tensors are gone in 2.13.
template <std::same_as<c10::TensorImpl> Impl>
void copy_dimension_names([[maybe_unused]] const Impl& from, [[maybe_unused]] Impl& to) {
  if constexpr (requires { from.has_named_tensor_meta(); }) {
    if (from.has_named_tensor_meta()) to.set_named_tensor_meta(from.named_tensor_meta()->clone());
  }
}

}  // namespace flbench::torch_compat

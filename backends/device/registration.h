// SPDX-License-Identifier: Apache-2.0
// The parts of the device that register_flagos() puts together, and how they reach the dispatcher.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace flbench::device {

/// Gives flagos every operator that the backing device has, and opens the ATen entry points of the
/// kernel table.
void register_forwarding();

/// Tells PyTorch where flagos gets generators, pinned memory and resized storages: from the backing
/// device.
void register_hooks();

/// torch.autocast("flagos"), by the backing device's rules.
void register_autocast();

/// c10d's collectives, on the backing device's backend of the same process group.
void register_collectives();

/// torch.ops.flagos: zero-copy views to and from the backing device.
void register_view_ops();

/// Sparse, quantized and nested tensors are refused by name.
void register_unsupported_kinds();

// Some composites pick a fused kernel by looking at their tensors' device, and so would pass flagos
// over. These make the backing device's choice for them. What is chosen still runs on the flagos
// tensors, since autograd must not see the backing device's.
void register_attention();
void register_batch_norm();
void register_recurrent();

/// Calls `visit(op, name)` on the operators of a namespace such as "aten::", which `name` lacks.
template <class Visit>
void for_each_operator(std::string_view prefix, Visit visit) {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (const auto op =
            name.name.starts_with(prefix) ? dispatcher.findSchema(name) : std::nullopt) {
      visit(*op, std::string_view(name.name).substr(prefix.size()));
    }
  }
}

/// A library that is never unregistered.
inline torch::Library& permanent_library(const char* name,
                                         c10::DispatchKey key = c10::DispatchKey::PrivateUse1) {
  return *new torch::Library(torch::Library::IMPL, name, key, __FILE__, __LINE__);
}

/// Registers a kernel for a composite. The second key serves inference mode, which skips the first.
template <class MakeKernel>
void override_composite(const char* name, MakeKernel make_kernel) {
  for (const auto key : {c10::DispatchKey::AutogradPrivateUse1, c10::DispatchKey::PrivateUse1}) {
    permanent_library("aten", key).impl(name, make_kernel());
  }
}

template <auto FUNCTION>
void override_composite(const char* name) {
  override_composite(name, [] { return TORCH_FN(FUNCTION); });
}

}  // namespace flbench::device

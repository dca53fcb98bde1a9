// SPDX-License-Identifier: Apache-2.0
// The flagos device: PyTorch's PrivateUse1 slot, as a thin layer over a backing device.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace flbench::device {

inline constexpr c10::DeviceType FLAGOS = c10::DeviceType::PrivateUse1;

/// Registers the device over a platform ("auto" chooses) and loads its routes. Nothing else does,
/// because a process with a PrivateUse1 device cannot run backward on plain cuda tensors. Later
/// calls do nothing. On an error, nothing has been registered.
void register_flagos(std::string_view platform);

bool is_registered_over(c10::DeviceType backing);

/// The backing device's type, once registered.
c10::DeviceType backing_type();

c10::Device to_backing(c10::Device flagos);
c10::Device to_flagos(c10::Device backing);

/// The same memory as a tensor of the other device, outside autograd.
at::Tensor backing_view(const at::Tensor& flagos);
at::Tensor flagos_view(const at::Tensor& backing);

}  // namespace flbench::device

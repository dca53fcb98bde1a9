// SPDX-License-Identifier: Apache-2.0
// The flagos device: PyTorch's PrivateUse1 slot, as a thin layer over a host device.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace flbench::device {

inline constexpr c10::DeviceType FLAGOS = c10::DeviceType::PrivateUse1;

/// Registers the device over a platform ("auto" chooses) and loads its routes. Nothing else does,
/// because a process with a PrivateUse1 device cannot run backward on plain cuda tensors. Later
/// calls do nothing. On an error, nothing has been registered.
void register_flagos(std::string_view platform);

bool is_registered_over(c10::DeviceType host);

/// The host's type, once registered.
c10::DeviceType host_type();

c10::Device to_host(c10::Device flagos);
c10::Device to_flagos(c10::Device host);

/// The same memory as a tensor of the other device, outside autograd.
at::Tensor host_view(const at::Tensor& flagos);
at::Tensor flagos_view(const at::Tensor& host);

}  // namespace flbench::device

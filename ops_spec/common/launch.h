// SPDX-License-Identifier: Apache-2.0
// The step from PyTorch's tensors to flbench/kernel.h.
#pragma once

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

/// Calls the kernel on the backing device's current stream.
KernelResult launch(const KernelInfo& kernel, const Operands& operands, c10::Device backing);

/// For a variant that is built from several kernels: finds one in the table and calls it. Throws
/// unless it runs.
void launch_named(std::string_view op, std::string_view variant, const Operands& operands);

/// The same, but false if there is no such kernel or if it declines.
bool try_launch_named(std::string_view op, std::string_view variant, const Operands& operands);

}  // namespace flbench::spec

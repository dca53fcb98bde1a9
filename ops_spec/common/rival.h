// SPDX-License-Identifier: Apache-2.0
// A variant written in terms of tensors, such as a call into another library. It sits in the kernel
// table, so a call reaches it by the same path, and at the same cost, as it reaches any kernel.
#pragma once

#include <functional>

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

/// Takes backing tensors, and allocates its own results.
using TensorVariant = std::function<Tensors(Args args)>;

/// Adds a variant to a primitive ("gelu", "gelu_backward") on every platform. Returns true, so that
/// it can initialize a static; a refusal is reported as the plugin loads.
bool register_rival(const std::string& primitive, const std::string& variant,
                    TensorVariant function);

/// The same, with the name that reports show as the kernel that ran.
bool register_rival(const std::string& primitive, const std::string& variant,
                    const std::string& kernel_name, TensorVariant function);

/// Null for an ordinary kernel.
const TensorVariant* tensor_variant_of(const KernelInfo& kernel);
const std::string& tensor_variant_kernel_name(const KernelInfo& kernel);

}  // namespace flbench::spec

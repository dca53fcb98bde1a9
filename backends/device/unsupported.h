// SPDX-License-Identifier: Apache-2.0
// flagos tensors are dense. Any other kind is refused by name.
#pragma once

#include <c10/core/DispatchKeySet.h>

#include <string>

namespace flbench::device {

/// `keys` are those of the tensor that is not dense.
[[noreturn]] void refuse_kind(const std::string& op, c10::DispatchKeySet keys);

}  // namespace flbench::device

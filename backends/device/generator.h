// SPDX-License-Identifier: Apache-2.0
// A flagos generator is a backing device's under another name, so equal seeds give equal numbers.
#pragma once

#include <ATen/core/Generator.h>

namespace flbench::device {

/// Shares `backing`'s state.
at::Generator wrap_generator(at::Generator backing);

/// The generator under a flagos one. Any other is returned as it is.
at::Generator to_backing(const at::Generator& generator);

}  // namespace flbench::device

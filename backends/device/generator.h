// SPDX-License-Identifier: Apache-2.0
// A flagos generator is a host's under another name, so equal seeds give equal numbers.
#pragma once

#include <ATen/core/Generator.h>

namespace flbench::device {

/// Shares `host`'s state.
at::Generator wrap_generator(at::Generator host);

/// The generator under a flagos one. Any other is returned as it is.
at::Generator to_host(const at::Generator& generator);

}  // namespace flbench::device

// SPDX-License-Identifier: Apache-2.0
// How a user's C++ or CUDA file becomes a shared library.
#pragma once

#include "runner/processes/process.h"

namespace flbench::runner {

bool is_source(const std::filesystem::path& path);

/// The command, but for its outputs. A line `// flbench-flags: ...` in the file adds to it. Throws
/// std::invalid_argument.
Invocation compile_command(const std::filesystem::path& source);

}  // namespace flbench::runner

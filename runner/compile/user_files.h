// SPDX-License-Identifier: Apache-2.0
// The files that --kernel and --plugin name. Everything here throws std::invalid_argument.
#pragma once

#include "reports/run/protocol.h"

namespace flbench::runner {

/// `arguments` are as typed: FILE, or FILE.py:FUNCTION. A variant takes the name of its function or
/// file, or as much of the path as tells it from the others.
std::vector<protocol::KernelFile> name_kernels(const std::vector<std::string>& arguments,
                                               const std::vector<std::string>& benchmarks);

/// With a shared library in place of each C++ or CUDA file.
protocol::Settings with_libraries(protocol::Settings settings);

/// The file in an argument of --kernel.
std::string kernel_path(const std::string& argument);

}  // namespace flbench::runner

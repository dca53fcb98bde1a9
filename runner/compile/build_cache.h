// SPDX-License-Identifier: Apache-2.0
// Compiled kernels, kept by the content of everything that went into them.
#pragma once

#include <filesystem>
#include <string>

namespace flbench::runner {

/// The shared library of a C++ or CUDA file, compiled now unless the cache has it. What the
/// compiler says goes to standard error as it is. Throws std::invalid_argument.
std::filesystem::path build_library(const std::filesystem::path& source);

/// The digest() of the file's content.
std::string file_digest(const std::filesystem::path& path);

}  // namespace flbench::runner

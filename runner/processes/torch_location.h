// SPDX-License-Identifier: Apache-2.0
// Finds the PyTorch of a build, whose tree is at `prefix`. The functions throw
// std::invalid_argument if there is none of the version that it was built against.
#pragma once

#include <filesystem>

#include "reports/run/run.h"

namespace flbench::runner {

/// Its build.json.
Json build_record(const std::filesystem::path& prefix);

/// The package's folder: that of FLBENCH_PYTHON if it is set, else the one that flbench was built
/// with, else that of python3.
std::filesystem::path torch_package(const std::filesystem::path& prefix);

/// A Python that has it, chosen in the same order.
std::string python_with_torch(const std::filesystem::path& prefix);

/// The same Python, whatever it has. This one does not throw.
std::string chosen_python(const std::filesystem::path& prefix);

/// Whether a PyTorch can load the build that has this record.
bool is_compatible(const std::string& torch_version, const Json& build);

}  // namespace flbench::runner

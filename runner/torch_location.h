// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <filesystem>

namespace flbench::runner {

/// The folder that holds libtorch: that of FLBENCH_PYTHON if it is set, else the one that flbench
/// was built with, else that of python3. Throws std::invalid_argument if there is none, or if it is
/// not the version that flbench was built against.
std::filesystem::path torch_library_folder();

}  // namespace flbench::runner

// SPDX-License-Identifier: Apache-2.0
// Opens a run file, or another tool's results as one. Everything here throws std::invalid_argument.
#pragma once

#include <filesystem>

#include "reports/run/run.h"

namespace flbench {

inline constexpr size_t MAX_RUN_FILE_MIB = 1024;

enum class Formats { Own, Any };

Run load_run(const std::filesystem::path& path, Formats formats = Formats::Any);

/// The same for UTF-8 text.
Run parse_run(std::string text, Formats formats = Formats::Any);

}  // namespace flbench

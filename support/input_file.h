// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace flbench {

/// A text file or pipe, as UTF-8 with no byte-order mark. UTF-16 is converted, and a bare CR
/// becomes LF. `kind` names the file in messages: "run file". Throws std::invalid_argument, at once
/// for a file over the limit.
std::string read_text(const std::filesystem::path& path, std::string_view kind, size_t max_mib);

}  // namespace flbench

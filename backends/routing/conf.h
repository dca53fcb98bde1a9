// SPDX-License-Identifier: Apache-2.0
// Reads conf files: `op[.overload] = variant`, `# comment` and `include FILE`.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace flbench::routing {

/// A route as someone wrote it. The names are not checked yet.
struct RouteText {
  std::string op;
  std::string variant;
  std::string origin;  ///< For messages: "FILE:LINE", or an environment variable's name.
};

/// The routes of a file and of those it includes, in order. An included path is relative to the
/// file that names it, or else is a shipped conf file. Throws std::invalid_argument.
std::vector<RouteText> read_conf(const std::filesystem::path& path);

}  // namespace flbench::routing

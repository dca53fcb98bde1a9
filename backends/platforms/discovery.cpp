// SPDX-License-Identifier: Apache-2.0
#include "backends/platforms/discovery.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "support/environment.h"

namespace flbench {
namespace {

bool is_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

/// The root, or else why there is none.
std::pair<std::string, std::string> find_root(const Discovery& discovery) {
  for (const std::string& variable : discovery.root_variables) {
    const std::string folder = environment_value(variable);
    if (folder.empty()) continue;
    if (is_folder(folder)) return {folder, ""};
    return {"", fmt::format("{} is '{}', which is not a folder", variable, folder)};
  }
  for (const std::string& folder : discovery.root_folders) {
    if (is_folder(folder)) return {folder, ""};
  }
  std::vector<std::string> places;
  places.reserve(discovery.root_variables.size());
  for (const std::string& variable : discovery.root_variables) places.push_back("$" + variable);
  places.insert(places.end(), discovery.root_folders.begin(), discovery.root_folders.end());
  return {"", fmt::format("looked in {}", fmt::join(places, ", "))};
}

}  // namespace

std::string missing_driver(const Manifest& platform) {
  const Discovery& discovery = platform.discovery;
  std::error_code ignored;
  if (!discovery.driver_node.empty() && !std::filesystem::exists(discovery.driver_node, ignored)) {
    return discovery.driver_node + " does not exist";
  }
  if (!discovery.driver_library.empty() &&
      dlopen(discovery.driver_library.c_str(), RTLD_LAZY) == nullptr) {
    return discovery.driver_library + " cannot be loaded";
  }
  return "";
}

Sdk::Sdk(const Discovery& discovery) : compiler(environment_value(discovery.compiler_variable)) {
  std::tie(root, missing) = find_root(discovery);
  if (root.empty()) return;
  root = std::filesystem::absolute(root);
  if (compiler.empty()) compiler = root / discovery.compiler;
  const auto existing = [&](const std::vector<std::string>& folders) {
    std::vector<std::filesystem::path> found;
    for (const std::string& folder : folders) {
      if (is_folder(root / folder)) found.push_back(root / folder);
    }
    return found;
  };
  include_folders = existing(discovery.include_folders);
  library_folders = existing(discovery.library_folders);
  for (const auto& [name, path] : discovery.compiler_environment)
    environment[name] = path == "." ? root : root / path;
  const auto search_first = [&](const char* variable,
                                const std::vector<std::filesystem::path>& folders) {
    if (folders.empty()) return;
    std::vector<std::string> all(folders.begin(), folders.end());
    if (const std::string rest = environment_value(variable); !rest.empty()) all.push_back(rest);
    environment[variable] = fmt::format("{}", fmt::join(all, ":"));
  };
  search_first("PATH", existing(discovery.program_folders));
  search_first("LD_LIBRARY_PATH", library_folders);
}

}  // namespace flbench

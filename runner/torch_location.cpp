// SPDX-License-Identifier: Apache-2.0
#include "runner/torch_location.h"

#include <fmt/format.h>

#include <array>
#include <cstdio>
#include <fstream>

#include "backends/platforms/platform.h"
#include "reports/run.h"
#include "support/text.h"

namespace flbench::runner {
namespace {

std::filesystem::path package_of(const std::string& python) {
  const std::string command =
      text::shell_command({python, "-c",
                           "import importlib.util as u; "
                           "print(u.find_spec('torch').submodule_search_locations[0], end='')"});
  // NOLINTNEXTLINE(bugprone-command-processor): shell_command quotes every word
  FILE* pipe = popen((command + " 2>/dev/null").c_str(), "r");
  if (pipe == nullptr) return {};
  std::array<char, 4096> path{};
  const size_t length = std::fread(path.data(), 1, path.size(), pipe);
  return pclose(pipe) == 0 ? std::string(path.data(), length) : "";
}

/// Empty if the folder is not a PyTorch package.
std::string version_of(const std::filesystem::path& package) {
  std::ifstream file(package / "version.py");
  for (std::string line; !package.empty() && std::getline(file, line);) {
    const size_t quote = line.find_first_of("'\"");
    if (!line.starts_with("__version__") || quote == std::string::npos) continue;
    return line.substr(quote + 1, line.find_last_of("'\"") - quote - 1);
  }
  return "";
}

}  // namespace

std::filesystem::path torch_library_folder() {
  std::ifstream record(install_prefix() / "share" / "flbench" / "build.json");
  const Json build = Json::parse(record, nullptr, false);
  if (!build.is_object()) {
    throw std::invalid_argument(
        "this flbench was built without PyTorch, so it can only compare and merge; run `make`");
  }
  const std::string wanted = build.value("torch", "");
  const char* chosen = std::getenv("FLBENCH_PYTHON");
  const bool is_chosen = chosen != nullptr && *chosen != '\0';
  const std::string python = is_chosen ? chosen : "python3";
  std::filesystem::path package = build.value("torch_dir", "");
  if (is_chosen || version_of(package) != wanted) package = package_of(python);

  const std::string found = version_of(package);
  if (found == wanted) return package / "lib";
  throw std::invalid_argument(fmt::format(
      "flbench was built against PyTorch {} and {} has {}; rebuild, or set FLBENCH_PYTHON to a "
      "Python that has it",
      wanted, python, found.empty() ? "none" : found));
}

}  // namespace flbench::runner

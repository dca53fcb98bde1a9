// SPDX-License-Identifier: Apache-2.0
#include "support/torch_version.h"

#include <fstream>

namespace flbench {

std::string torch_version_in(const std::filesystem::path& package) {
  std::ifstream file(package / "version.py");
  for (std::string line; !package.empty() && std::getline(file, line);) {
    const size_t quote = line.find_first_of("'\"");
    if (!line.starts_with("__version__") || quote == std::string::npos) continue;
    return line.substr(quote + 1, line.find_last_of("'\"") - quote - 1);
  }
  return "";
}

}  // namespace flbench

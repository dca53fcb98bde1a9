// SPDX-License-Identifier: Apache-2.0
#include "runner/processes/torch_location.h"

#include <fmt/format.h>
#include <regex.h>

#include <fstream>

#include "runner/processes/process.h"
#include "support/torch_version.h"

namespace flbench::runner {
namespace {

std::filesystem::path package_of(const std::string& python) {
  const Finished found =
      run_program({{python, "-c",
                    "import importlib.util as u; "
                    "print(u.find_spec('torch').submodule_search_locations[0], end='')"}},
                  Capture::Output);
  return found.succeeded ? found.output : "";
}

Json record_if_any(const std::filesystem::path& prefix) {
  std::ifstream record(prefix / "share" / "flbench" / "build.json");
  return Json::parse(record, nullptr, false);
}

std::filesystem::path checked_package(const std::string& python, const Json& build) {
  std::filesystem::path package = package_of(python);
  const std::string found = torch_version_in(package);
  if (is_compatible(found, build)) return package;
  throw std::invalid_argument(fmt::format(
      "flbench was built against PyTorch {} and {} has {}; rebuild, or set FLBENCH_PYTHON to a "
      "Python that has it",
      build.value("torch", ""), python, found.empty() ? "none" : found));
}

bool has_own_torch(const Json& build) {
  return environment_value("FLBENCH_PYTHON").empty() &&
         is_compatible(torch_version_in(build.value("torch_dir", "")), build);
}

std::string other_python() {
  const std::string chosen = environment_value("FLBENCH_PYTHON");
  return chosen.empty() ? "python3" : chosen;
}

}  // namespace

bool is_compatible(const std::string& torch_version, const Json& build) {
  // `ab` also reads the records of other builds, which may name one version alone.
  if (!build.contains("compatible_torch")) return torch_version == build.value("torch", "");
  // POSIX's, since <regex> takes seconds to compile.
  const std::string pattern = "^(" + build.value("compatible_torch", "") + ")$";
  regex_t regex;
  if (regcomp(&regex, pattern.c_str(), REG_EXTENDED | REG_NOSUB) != 0) return false;
  const bool matches = regexec(&regex, torch_version.c_str(), 0, nullptr, 0) == 0;
  regfree(&regex);
  return matches;
}

Json build_record(const std::filesystem::path& prefix) {
  Json build = record_if_any(prefix);
  if (build.is_object()) return build;
  throw std::invalid_argument(
      "this flbench was built without PyTorch, so it can only read run files; run `make`");
}

std::filesystem::path torch_package(const std::filesystem::path& prefix) {
  const Json build = build_record(prefix);
  if (has_own_torch(build)) return build.value("torch_dir", "");
  return checked_package(other_python(), build);
}

std::string chosen_python(const std::filesystem::path& prefix) {
  const Json build = record_if_any(prefix);
  const std::string own =
      build.is_object() && has_own_torch(build) ? find_program({build.value("python", "")}) : "";
  return own.empty() ? other_python() : own;
}

std::string python_with_torch(const std::filesystem::path& prefix) {
  std::string python = chosen_python(prefix);
  checked_package(python, build_record(prefix));
  return python;
}

}  // namespace flbench::runner

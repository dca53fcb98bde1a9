// SPDX-License-Identifier: Apache-2.0
#include "backends/routing/families.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <sstream>
#include <stdexcept>

#include "backends/platforms/platform.h"

namespace flbench::routing {
namespace {

struct Family {
  std::string name;
  std::vector<std::string> operators;
  /// Why each of its two libraries is not loaded; empty if it is.
  std::string failure, gpu_failure;
};

std::vector<Family>& families() {
  static auto& all = *new std::vector<Family>;
  return all;
}

std::string load_family_library(const std::string& name) {
  const std::filesystem::path path = install_prefix() / "lib" / ("libflbench_" + name + ".so");
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return "has not been built";
  return dlopen(path.c_str(), RTLD_NOW) != nullptr ? ""
                                                   : fmt::format("does not load ({})", dlerror());
}

}  // namespace

void load_families() {
  std::ifstream index(shipped_folder() / "families");
  for (std::string line; std::getline(index, line);) {
    Family& family = families().emplace_back();
    std::istringstream words(line);
    words >> family.name;
    family.operators.assign(std::istream_iterator<std::string>(words), {});
    family.failure = load_family_library(family.name);
    if (family.failure.empty()) family.gpu_failure = load_family_library(family.name + "_gpu");
  }
}

std::vector<std::string> unbuilt_operators() {
  std::vector<std::string> names;
  for (const Family& family : families()) {
    if (!family.failure.empty()) std::ranges::copy(family.operators, std::back_inserter(names));
  }
  return names;
}

std::optional<std::string> unbuilt_reason(std::string_view op) {
  constexpr std::string_view BACKWARD = "_backward";
  if (op.ends_with(BACKWARD)) op.remove_suffix(BACKWARD.size());
  for (const Family& family : families()) {
    if (family.failure.empty() || std::ranges::count(family.operators, op) == 0) continue;
    return fmt::format("{} is in the {} family, whose library {}; run `make` to build every family",
                       op, family.name, family.failure);
  }
  return std::nullopt;
}

void check_built(std::string_view op) {
  if (const auto reason = unbuilt_reason(op)) throw std::invalid_argument(*reason);
}

void check_gpu_kernels_built() {
  for (const Family& family : families()) {
    if (family.gpu_failure.empty()) continue;
    throw std::invalid_argument(
        fmt::format("the {} family's GPU library {}; run `make`", family.name, family.gpu_failure));
  }
}

}  // namespace flbench::routing

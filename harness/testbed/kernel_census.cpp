// SPDX-License-Identifier: Apache-2.0
#include "harness/testbed/kernel_census.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <vector>

#include "metrics/kernel_origin.h"
#include "support/elf_strings.h"

namespace flbench::harness {
namespace {

std::vector<std::string> loaded_kernel_libraries() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* found) {
        if (metrics::is_kernel_library(object->dlpi_name))
          static_cast<std::vector<std::string>*>(found)->emplace_back(object->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

}  // namespace

const std::string& KernelCensus::object_at(void* address) {
  const auto [known, is_new] = objects_.try_emplace(address);
  Dl_info object{};
  if (is_new && dladdr(address, &object) != 0 && object.dli_fname != nullptr)
    known->second = object.dli_fname;
  return known->second;
}

/// A library registers its kernels with the CUDA runtime by their symbols, which are therefore
/// among its strings. Only a mangled symbol is distinctive enough to look for.
bool KernelCensus::belongs_to_library(const std::string& symbol) {
  const auto [known, is_new] = in_library_.try_emplace(symbol);
  if (is_new && symbol.starts_with("_Z")) {
    known->second = std::ranges::any_of(
        loaded_kernel_libraries(), [&](const auto& path) { return elf_has_string(path, symbol); });
  }
  return known->second;
}

bool KernelCensus::is_own(const std::string& symbol, std::span<void* const> stack) {
  std::vector<std::string> objects;
  objects.reserve(stack.size());
  for (void* address : stack) objects.push_back(object_at(address));
  const metrics::Launcher launcher = metrics::launcher_of(objects);
  if (launcher == metrics::Launcher::Library) in_library_[symbol] = true;
  if (!metrics::is_own_kernel(metrics::demangled(symbol), launcher)) return false;
  return launcher == metrics::Launcher::Author || !belongs_to_library(symbol);
}

}  // namespace flbench::harness

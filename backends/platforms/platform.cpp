// SPDX-License-Identifier: Apache-2.0
#include "backends/platforms/platform.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <stdexcept>

namespace flbench {

void check_platform_name(std::string_view name) {
  if (name == CPU_PLATFORM || name == CUDA_PLATFORM || name == AUTO_PLATFORM) return;
  if (name == "metax") {
    throw std::invalid_argument("platform 'metax' is not available in this build; use cpu or cuda");
  }
  throw std::invalid_argument(fmt::format("unknown platform '{}'; use cpu, cuda or auto", name));
}

bool has_cuda_driver() {
  static const bool found = dlopen("libcuda.so.1", RTLD_LAZY) != nullptr;
  return found;
}

std::filesystem::path install_prefix() {
  // This file is linked into programs and into libraries, all of them one level below the prefix.
  Dl_info info{};
  const bool in_library = dladdr(reinterpret_cast<void*>(&install_prefix), &info) != 0 &&
                          std::string_view(info.dli_fname).ends_with(".so");
  return std::filesystem::canonical(in_library ? info.dli_fname : "/proc/self/exe")
      .parent_path()
      .parent_path();
}

std::filesystem::path default_conf_path(std::string_view platform) {
  return install_prefix() / "share" / "flbench" / fmt::format("backends_{}.conf", platform);
}

}  // namespace flbench

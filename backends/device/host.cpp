// SPDX-License-Identifier: Apache-2.0
#include "backends/device/host.h"

#include <ATen/Version.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include "backends/device/gpu.h"
#include "backends/platforms/machine.h"
#include "backends/platforms/platform.h"
#include "backends/routing/environment.h"

namespace flbench::device {
namespace {

/// Why CUDA cannot be used; empty if it can.
std::string cuda_obstacle() {
  if (!has_cuda_driver()) return "no NVIDIA driver is installed";
  if (!gpu::is_built()) return "flbench was built without nvcc or without a CUDA build of PyTorch";
  // Not linked, so that a run on the CPU is spared the second that it takes to load.
  Dl_info torch{};
  dladdr(reinterpret_cast<void*>(&at::get_cpu_capability), &torch);
  const auto library = std::filesystem::path(torch.dli_fname).replace_filename("libtorch_cuda.so");
  if (dlopen(library.c_str(), RTLD_LAZY | RTLD_GLOBAL) == nullptr) return dlerror();
  return gpu::count() > 0 ? "" : "no GPU is visible";
}

/// PyTorch's choice of instructions, so that ATEN_CPU_CAPABILITY limits its kernels and ours alike.
uint64_t cpu_capabilities() {
  const std::string level = at::get_cpu_capability();
  if (level == "AVX512") return HAS_AVX2_SUPPORT | HAS_AVX512_SUPPORT;
  return level == "AVX2" ? uint64_t{HAS_AVX2_SUPPORT} : 0;
}

}  // namespace

c10::DeviceType choose_host(std::string_view platform) {
  const std::string_view preferred = routing::env_value("FLAGOS_ACCELERATOR");
  if (platform == AUTO_PLATFORM && !preferred.empty()) platform = preferred;
  check_platform_name(platform);
  if (platform == CPU_PLATFORM) return c10::kCPU;
  const std::string obstacle = cuda_obstacle();
  if (obstacle.empty()) return c10::kCUDA;
  if (platform != AUTO_PLATFORM) {
    throw std::invalid_argument(
        fmt::format("platform 'cuda' is unavailable: {}; mend that, or use cpu", obstacle));
  }
  if (has_cuda_driver() && !gpu::is_built()) {
    fmt::print(stderr, "flbench: warning: using the CPU, since {}\n", obstacle);
  }
  return c10::kCPU;
}

std::string_view platform_of(c10::DeviceType host) {
  return host == c10::kCPU ? CPU_PLATFORM : CUDA_PLATFORM;
}

const DeviceInfo& device_info(c10::Device host) {
  if (!host.is_cpu()) return gpu::info(host.index());
  static const DeviceInfo cpu{cpu_capabilities(), 1, machine::visible_cpus(),
                              machine::last_level_cache_bytes()};
  return cpu;
}

void* current_stream(c10::Device host) {
  return host.is_cpu() ? nullptr : gpu::current_stream(host.index());
}

}  // namespace flbench::device

// SPDX-License-Identifier: Apache-2.0
#include "backends/device/backing_device.h"

#include <ATen/Version.h>
#include <fmt/format.h>

#include "backends/device/gpu.h"
#include "backends/platforms/capabilities.h"
#include "backends/platforms/discovery.h"
#include "backends/platforms/machine.h"
#include "backends/platforms/platform.h"

namespace flbench::device {
namespace {

/// Kernels are compiled for a lane count, and a result is filed under the platform's name. So
/// another vendor's card is refused, even if a compatibility layer would let it run.
std::string foreign_card(const Manifest& platform, int index) {
  const int lanes = gpu::info(index).lanes;
  return lanes == platform.lanes ? ""
                                 : fmt::format("GPU {} has {} lanes to a warp, and {}'s have {}",
                                               index, lanes, platform.display_name, platform.lanes);
}

/// Why a GPU platform cannot be used; empty if it can.
std::string gpu_obstacle(const Manifest& platform) {
  if (const std::string cause = missing_driver(platform); !cause.empty()) {
    return fmt::format("no {} driver is installed ({})", platform.display_name, cause);
  }
  if (platform.name != gpu_platform()) {
    return fmt::format("flbench was built for {}, and not with `make PLATFORM={}`", gpu_platform(),
                       platform.name);
  }
  if (!gpu::is_built()) return "flbench was built without nvcc or without a CUDA build of PyTorch";
  if (!gpu::load_torch().empty()) return gpu::load_torch();
  return gpu::count() > 0 ? foreign_card(platform, 0) : "no GPU is visible";
}

/// Someone who has a GPU's driver may not expect the CPU. Hiding the cards is a way to ask for it.
void warn_of_unused_gpu() {
  if (gpu::is_built() && missing_driver(manifest_of(gpu_platform())).empty() &&
      gpu::load_torch().empty() && gpu::count() == 0) {
    return;
  }
  for (const std::string& name : platform_names()) {
    const Manifest& platform = manifest_of(name);
    if (!platform.is_gpu() || !missing_driver(platform).empty()) continue;
    fmt::print(stderr, "flbench: warning: using the CPU, since {}\n", gpu_obstacle(platform));
  }
}

DeviceInfo within(const Manifest& platform, DeviceInfo info) {
  info.capabilities &= platform.capabilities & ~disabled_capabilities();
  return info;
}

std::vector<DeviceInfo> usable_gpus() {
  const Manifest& platform = manifest_of(gpu_platform());
  std::vector<DeviceInfo> all;
  for (int index = 0; index < gpu::count(); ++index) {
    const std::string obstacle = foreign_card(platform, index);
    TORCH_CHECK(obstacle.empty(), obstacle, "; build flbench for that card's platform");
    all.push_back(within(platform, gpu::info(index)));
  }
  return all;
}

/// PyTorch's choice of instructions, so that ATEN_CPU_CAPABILITY limits its kernels and ours alike.
uint64_t cpu_capabilities() {
  const std::string level = at::get_cpu_capability();
  if (level == "AVX512") return HAS_AVX2_SUPPORT | HAS_AVX512_SUPPORT;
  return level == "AVX2" ? uint64_t{HAS_AVX2_SUPPORT} : 0;
}

}  // namespace

c10::DeviceType choose_backing(std::string_view platform) {
  const std::string name = requested_platform(platform);
  const Manifest& wanted = manifest_of(name == AUTO_PLATFORM ? gpu_platform() : name);
  if (!wanted.is_gpu()) return c10::kCPU;
  const std::string obstacle = gpu_obstacle(wanted);
  if (obstacle.empty()) return c10::kCUDA;
  if (name != AUTO_PLATFORM) {
    throw std::invalid_argument(fmt::format(
        "platform '{0}' is unavailable: {1}; see `flbench doctor --platform {0}`, or use cpu", name,
        obstacle));
  }
  warn_of_unused_gpu();
  return c10::kCPU;
}

std::string_view platform_of(c10::DeviceType backing) {
  return backing == c10::kCPU ? CPU_PLATFORM : gpu_platform();
}

const DeviceInfo& device_info(c10::Device backing) {
  if (backing.is_cpu()) {
    static const DeviceInfo cpu =
        within(manifest_of(CPU_PLATFORM),
               {cpu_capabilities(), 1, machine::visible_cpus(), machine::last_level_cache_bytes()});
    return cpu;
  }
  if (!gpu::is_built()) return gpu::info(backing.index());
  static const std::vector<DeviceInfo> gpus = usable_gpus();
  return gpus.at(backing.index());
}

bool has_wgmma(c10::Device device) {
  if (!device.is_cuda() && !(device.is_privateuseone() && backing_type() == c10::kCUDA))
    return false;
  const c10::Device backing(c10::kCUDA, std::max<c10::DeviceIndex>(device.index(), 0));
  constexpr int HOPPER = 9;
  return gpu::generation(backing.index()) == HOPPER &&
         (device_info(backing).capabilities & HAS_TMA_SUPPORT) != 0;
}

std::string card_name(c10::Device backing) {
  return backing.is_cpu() ? machine::cpu_name() : gpu::name(backing.index());
}

void* current_stream(c10::Device backing) {
  return backing.is_cpu() ? nullptr : gpu::current_stream(backing.index());
}

}  // namespace flbench::device

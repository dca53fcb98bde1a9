// SPDX-License-Identifier: Apache-2.0
#include "harness/lab.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <dlfcn.h>
#include <fmt/chrono.h>
#include <fmt/format.h>

#include <fstream>

#include "backends/device/backing_device.h"
#include "backends/device/flagos.h"
#include "backends/device/gpu.h"
#include "backends/platforms/capabilities.h"
#include "backends/platforms/machine.h"
#include "backends/platforms/platform.h"
#include "backends/routing/families.h"
#include "backends/routing/kernel_table.h"
#include "harness/registry.h"
#include "harness/timing/timer.h"
#include "support/torch_version.h"

namespace flbench::harness {
namespace {

/// It may be another build than the one that flbench was built against.
std::string loaded_torch() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&at::get_cpu_capability), &library);
  return torch_version_in(std::filesystem::path(library.dli_fname).parent_path().parent_path());
}

/// More threads than a container's quota would be stopped in turn, in the middle of samples.
int usable_threads() {
  const int cores = std::min(at::get_num_threads(), machine::visible_cpus());
  return std::clamp(static_cast<int>(machine::cpu_quota().value_or(cores)), 1, cores);
}

std::unique_ptr<Testbed> make_testbed(const protocol::Settings& settings) {
  if (settings.platform == CPU_PLATFORM) return make_cpu_testbed();
  const int count = device::gpu::count();
  if (settings.gpu >= count) {
    throw std::invalid_argument(
        fmt::format("there is no GPU {}; give --gpu from 0 to {}", settings.gpu, count - 1));
  }
  const int index = settings.gpu >= 0 ? settings.gpu : settings.local_rank % count;
  return make_gpu_testbed(static_cast<c10::DeviceIndex>(index));
}

}  // namespace

Lab::Lab(protocol::Settings settings, Process process) : settings_(std::move(settings)) {
  for (const std::string& path : settings_.plugins) {
    if (!protocol::is_python(path)) routing::load_plugin(path);
  }
  for (const protocol::KernelFile& file : settings_.kernels) {
    kernel_variants_.push_back(protocol::is_python(file.path)
                                   ? Words{file.name}
                                   : routing::load_kernels(file.path, file.name));
  }
  check_registrations();
  settings_.platform = device::platform_of(device::choose_backing(settings_.platform));
  if (settings_.platform != CPU_PLATFORM) routing::check_gpu_kernels_built();
  if (process == Process::Worker) device::register_flagos(settings_.platform);
  at::set_num_threads(settings_.threads > 0 ? settings_.threads : usable_threads());
  testbed_ = make_testbed(settings_);
  // PyTorch asks flagos whether memory is pinned, and takes none to be until flagos has started.
  if (process == Process::Worker) at::globalContext().lazyInitDevice(device::FLAGOS);
  if (settings_.min_own_share_pct > 0) require_cupti(*testbed_, "--min-own-share", "leave it out");
  switches_.emplace(device());
}

double Lab::cache_bytes() const {
  return static_cast<double>(device::device_info(device()).cache_bytes);
}

std::optional<double> Lab::theoretical_gbps() const {
  return settings_.peak_gbps > 0 ? settings_.peak_gbps : testbed_->theoretical_gbps();
}

Json Lab::environment() const {
  std::ifstream record(shipped_folder() / "build.json");
  Json fields = Json::parse(record);
  for (const char* local : {"torch_dir", "compatible_torch", "python", "sdk_defines"}) {
    fields.erase(local);
  }
  if (const std::string loaded = loaded_torch(); !loaded.empty()) fields["torch"] = loaded;
  fields.update(testbed_->describe());
  const at::Context& context = at::globalContext();
  const auto full = at::CuBLASReductionOption::AllowReducedPrecisionWithSplitK;
  fields.update({
      {"platform", device::platform_of(device().type())},
      {"capabilities", capability_names(device::device_info(device()).capabilities)},
      {"date", fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)))},
      {"cpu", machine::cpu_name()},
      {"cpu_capability", at::get_cpu_capability()},
      {"num_cpus", machine::visible_cpus()},
      {"threads", at::get_num_threads()},
      {"cache_bytes", std::llround(cache_bytes())},
      {CACHE_FLUSH, "clean"},
      {"seed", settings_.seed},
      {"tf32", context.allowTF32CuBLAS() || context.allowTF32CuDNN()},
      {"reduced_precision_reduction",
       context.allowFP16ReductionCuBLAS() == full || context.allowBF16ReductionCuBLAS() == full},
  });
  if (const auto quota = machine::cpu_quota()) fields["cpu_quota"] = *quota;
  if (const auto peak = theoretical_gbps()) fields["theoretical_gbps"] = *peak;
  return fields;
}

}  // namespace flbench::harness
